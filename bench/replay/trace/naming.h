#pragma once

#include <filesystem>

#include "bench/replay/trace/trace.h"

namespace layerbench::replay {

// "<stem or folder>@<hash of its operations>"
std::string name_for(const Trace& trace, const std::filesystem::path& path, bool is_folder);

}  // namespace layerbench::replay
