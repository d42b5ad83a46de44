#include "common/device/cpu/threads.h"

#include <omp.h>

#include <algorithm>

namespace layerbench {

void set_thread_count(int threads) {
  omp_set_dynamic(0);
  omp_set_num_threads(threads);
}

int thread_count() { return std::min(omp_get_max_threads(), omp_get_thread_limit()); }

void release_threads() { omp_pause_resource_all(omp_pause_soft); }

void parallel_for(Index count, Index grain, const std::function<void(Index, Index)>& body) {
  const Index parts = std::min<Index>(thread_count(), count / grain);
  if (parts <= 1) return body(0, count);
    // The team keeps its size, because libgomp ends and restarts threads when that changes.
#pragma omp parallel for schedule(static, 1)
  for (Index part = 0; part < parts; ++part) body(count * part / parts, count * (part + 1) / parts);
}

}  // namespace layerbench
