#include "kernels/lookup.h"

#include "kernels/cuda/divisor.cuh"
#include "kernels/cuda/elementwise.cuh"

namespace layerbench::kernels {
namespace {

template <class T, int Width>
struct LookupElements {
  static constexpr int kWidth = Width;
  Lookup op;
  Divisor cols;

  struct Found {
    Pack<T, Width> pack;
    bool is_own;
  };

  // Another shard's id reads the first row, which needs no branch.
  __device__ Found load(Index index) const {
    const Index row = cols.quotient(index);
    const Index own = op.ids[row] - op.first_id;
    const bool is_own = own >= 0 && own < op.table_rows;
    return {load_pack<Width>(static_cast<const T*>(op.table) + index + ((is_own ? own : 0) - row) * op.cols), is_own};
  }

  __device__ void finish(Index index, const Found& found) const {
    store_pack(static_cast<T*>(op.y) + index, found.is_own ? found.pack : Pack<T, Width>{});
  }
};

}  // namespace

void Lookup::on_cuda(Stream& stream) const {
  visit_access(dtype, cols, {table, y}, [&](auto element, auto width) {
    launch_elementwise(stream, LookupElements<decltype(element), decltype(width)::value>{*this, Divisor(cols)},
                       rows * cols);
  });
}

}  // namespace layerbench::kernels
