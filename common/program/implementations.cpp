#include "common/program/implementations.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "common/cases/pattern.h"
#include "common/harness/workload.h"

namespace layerbench {
namespace {

constexpr int kMostRoundings = 8;

// It becomes part of case names, and so of patterns and regular expressions.
bool is_valid_name(std::string_view name) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '-';
  };
  return !name.empty() && name.size() <= 32 && std::ranges::all_of(name, is_plain);
}

}  // namespace

Family with_impl_key(Family family) {
  if (family.parallelism != Parallelism::none || family.is_composite ||
      std::ranges::count(family.keys, "dtype", &Key::name) == 0)
    return family;
  Key key = choice_key("impl", {std::string(kOwn)}, "Whose kernel runs: ours, or one from --plugin or Python").or_all();
  key.unnamed_value = kOwn;
  family.keys.push_back(key);
  return family;
}

std::vector<LayerbenchImplementation> load_plugin(const std::string& path) {
  const auto refusal = [&](const std::string& cause) {
    return UsageError(fmt::format("--plugin {} {}", quote(path), cause));
  };
  std::error_code error;
  // Without a slash, dlopen would search the system's folders.
  const std::filesystem::path file = std::filesystem::canonical(path, error);
  if (error) throw refusal("can't be read: " + error.message());
  void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw refusal("can't be loaded: " + printable(dlerror()));
  const auto entry = reinterpret_cast<const LayerbenchPlugin* (*)()>(dlsym(library, "layerbench_plugin"));
  if (entry == nullptr) throw refusal("has no symbol layerbench_plugin; LAYERBENCH_PLUGIN(...) defines it");
  const LayerbenchPlugin* plugin = entry();
  if (plugin != nullptr && plugin->version != LAYERBENCH_PLUGIN_VERSION) {
    throw refusal(fmt::format("was built for version {} of layerbench/plugin.h, and this is version {}; build it again",
                              plugin->version, LAYERBENCH_PLUGIN_VERSION));
  }
  if (plugin == nullptr || plugin->count < 1) throw refusal("has no implementations");
  return {plugin->implementations, plugin->implementations + plugin->count};
}

std::string add_implementation(Families& families, const LayerbenchImplementation& implementation) {
  if (implementation.family == nullptr || implementation.name == nullptr || implementation.call == nullptr) {
    throw UsageError("an implementation needs a family, a name and a function");
  }
  const std::string name = implementation.name;
  const auto refusal = [&](const std::string& cause) {
    return UsageError(fmt::format("the implementation {}: {}", quote(name), cause));
  };
  Family* family = nullptr;
  try {
    family = &families[&find_family(families, implementation.family) - families.data()];
  } catch (const UsageError& error) {
    throw refusal(error.what());
  }
  const auto key = std::ranges::find(family->keys, "impl", &Key::name);
  if (key == family->keys.end()) throw refusal(family->name + " is no single-device operator, and takes none");
  if (!is_valid_name(name)) throw refusal("a name has up to 32 letters, digits, _ and -");
  if (std::ranges::any_of(key->choices, [&](const std::string& other) { return same_ignoring_case(other, name); })) {
    throw refusal(family->name + " has one of that name already");
  }
  if (implementation.roundings < 0 || implementation.roundings > kMostRoundings) {
    throw refusal(fmt::format("roundings must be from 0 to {}", kMostRoundings));
  }
  key->choices.push_back(name);
  family->build = [build = family->build, implementation](const Case& spec, Workload& w) {
    build(spec, w);
    if (spec.text("impl") == implementation.name) w.hand_over_to(implementation);
  };
  return family->name;
}

void group_implementations(Job& job) {
  if (std::ranges::none_of(job.cases, &Case::is_anothers)) return;
  std::map<std::string, std::size_t> places;
  std::vector<std::pair<std::size_t, Case>> placed;
  for (const Case& spec : job.cases)
    placed.emplace_back(places.try_emplace(spec.own().name(), places.size()).first->second, spec);
  std::ranges::stable_sort(placed, {}, [](const auto& one) { return std::pair(one.first, one.second.is_anothers()); });
  job.cases.clear();
  for (const auto& [place, spec] : placed) job.cases.push_back(spec);
}

}  // namespace layerbench
