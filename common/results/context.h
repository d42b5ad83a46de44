#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/base/index.h"

namespace layerbench {

inline constexpr int kResultFormat = 1;

// Where and how a run was made.
struct Context {
  using Texts = std::map<std::string, std::string>;

  struct Cache {
    std::string type;
    int level;
    Index size;
    int num_sharing;
  };

  struct Rank {
    std::string host;
    std::string device;
    std::string address;
    int threads;
    int launcher_rank = 0;
    double cpus = 0;    // its share of the logical ones
    Texts environment;  // what not all ranks have alike
  };

  // What Google Benchmark records.
  std::string date;
  std::string executable;
  int num_cpus = 0;
  int mhz_per_cpu = 0;
  bool cpu_scaling_enabled = false;
  std::vector<Cache> caches;
  std::vector<double> load_avg;

  std::string machine;
  std::string revision;
  std::string revision_date;
  std::string revision_title;
  std::string backend;
  std::vector<Rank> ranks;
  Index cache_bytes = 0;
  bool emulated = false;
  bool dry_run = false;
  bool complete = false;  // every case has its rows
  int repetitions = 1;
  std::uint64_t seed = 0;
  std::map<std::string, double> ceilings;
  Texts ceiling_caveats;
  Texts versions;
  std::string command_line;
  std::string notes;
  Texts environment;
  Texts facts;   // JSON texts, on the files that flags name
  Texts custom;  // from --benchmark_context
};

}  // namespace layerbench
