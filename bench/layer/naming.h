#pragma once

#include <filesystem>

#include "bench/layer/model.h"

namespace layerbench {

// "<stem or folder>@<hash of its shapes>", with no character that has a meaning in a pattern.
std::string name_for(const Model& model, const std::filesystem::path& file);

// "-<hash of the rest>"
std::string suffix_for(const Model& model);

}  // namespace layerbench
