#include "kernels/lookup.h"

#include <cstring>

#include "common/device/cpu/threads.h"

namespace layerbench::kernels {

void Lookup::on_cpu(Stream& /*stream*/) const {
  const Index bytes = cols * size_of(dtype);
  parallel_for(rows, ceil_div(kElementsPerThread, cols), [&](Index begin, Index end) {
    for (Index row = begin; row < end; ++row) {
      std::byte* to = static_cast<std::byte*>(y) + row * bytes;
      if (const Index own = ids[row] - first_id; own >= 0 && own < table_rows) {
        std::memcpy(to, static_cast<const std::byte*>(table) + own * bytes, bytes);
      } else {
        std::memset(to, 0, bytes);
      }
    }
  });
}

}  // namespace layerbench::kernels
