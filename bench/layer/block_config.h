#pragma once

#include "bench/layer/fields.h"
#include "bench/layer/model.h"

namespace layerbench {

// Changes the defaults in `model.block` to what the config says. The model's sizes have been read.
void read_real_block(const Fields& fields, const std::string& type, Model& model);

}  // namespace layerbench
