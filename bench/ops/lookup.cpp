#include "bench/ops/lookup.h"

#include "bench/ops/ops.h"
#include "common/comm/group.h"
#include "common/harness/checker.h"
#include "kernels/enqueue.h"
#include "kernels/lookup.h"

namespace layerbench::ops {

Tensor lookup(Workload& w, const Tensor& ids, const Tensor& table, const std::optional<GroupShape>& group) {
  skip_gemm_types(w, table.dtype);
  const Tensor y = w.output("rows", ids.count(), table.cols, table.dtype);

  const auto plan = [=](const Setup& setup) {
    const Index first_id = group ? setup.group->rank() * table.rows : 0;
    return always([=](Stream& stream, const BufferSet& s) {
      kernels::enqueue(stream, kernels::Lookup{reinterpret_cast<const Index*>(s[ids]), s[table], s[y], first_id,
                                               table.rows, y.rows, y.cols, y.dtype});
    })(setup);
  };
  const auto check = [=](Checker& c) {
    c.expect_each(y, [&](Index row, Index col) {
      const auto id = static_cast<Index>(c.at(ids, 0, row));
      return Expected{id / table.rows == (group ? c.rank() : 0) ? c.at(table, id % table.rows, col) : 0};
    });
  };
  w.add({.reads = {ids, table},
         .writes = {y},
         .group = group,
         .cases = {matrix_case_name("Copy", y)},
         .cost = {0, sum({ids.bytes(), y.bytes() / (group ? group->size : 1), y.bytes()})},
         .plan = plan,
         .check = check});
  return y;
}

}  // namespace layerbench::ops
