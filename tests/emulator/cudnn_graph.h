// The meaning of a cuDNN operation graph, taken from its descriptors alone.
#pragma once

#include "tests/emulator/cudnn_descriptor.h"

namespace emulator {

// Refuses the pages that the real library does. Any other descriptor passes.
void check_pages(const Descriptor& operation);

// The tensors that are not virtual, by their ids.
std::map<std::int64_t, const Descriptor*> stored_tensors(const Descriptor& graph);

// From a tensor's first element to its last.
std::size_t bytes_of(const Descriptor& tensor);

void compute(const Descriptor& graph, const std::map<std::int64_t, void*>& pointers);

}  // namespace emulator
