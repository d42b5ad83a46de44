#include "bench/comm/collectives.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "bench/ops/ops.h"
#include "bench/registry.h"
#include "common/cases/mesh.h"
#include "common/harness/checker.h"
#include "kernels/reference/all_reduce.h"

namespace layerbench {
namespace {

// As in nccl-tests. With other parts NCCL leaves its vector path, and a healthy cluster reads slow.
constexpr Index kPartMultiple = 16;

struct Traits {
  const char* name;
  Op op;
  double trips;  // of each part over the busiest link; 0 where the whole buffer passes once
  const char* summary;
  const char* smoke;
};

constexpr std::array<Traits, 7> kCollectives{{
    {"AllReduce", Op::all_reduce, 2, "every rank gets the sum", "size:1000,64K/inplace:0,1"},
    {"AllGather", Op::all_gather, 1, "every rank gets all ranks' parts", "size:1000/inplace:0,1"},
    {"ReduceScatter", Op::reduce_scatter, 1, "each rank gets a part of the sum", "size:1000/inplace:0,1"},
    {"AllToAll", Op::all_to_all, 1, "each rank sends a part to every other", "size:1000"},
    {"Broadcast", Op::broadcast, 0, "every rank gets rank 0's array", "size:1000/inplace:0,1"},
    {"Reduce", Op::reduce, 0, "rank 0 gets the sum", "size:1000/inplace:0,1"},
    {"SendRecv", Op::send_recv, 0, "each rank sends to the next", "size:1000"},
}};

const Traits& traits_of(Op op) {
  return kCollectives.at(std::ranges::find(kCollectives, op, &Traits::op) - kCollectives.begin());
}

// Tensors have a row for each part. In place there is one, in which a rank's own part has the row of its number.
void check(Checker& c, Op op, const Tensor& in, const Tensor& out, int ranks) {
  const int me = c.rank();
  const bool in_place = in.id == out.id;
  const auto sum = [&](Index row, Index col) {
    return reference::sum_of_ranks([&](Index rank) { return c.input_of(rank, in, row, col); }, ranks, out.dtype);
  };
  if (op == Op::reduce && me != 0) return;
  if (op == Op::reduce) c.scan(out);
  if (op == Op::reduce_scatter && in_place) {
    for (const Index col : c.sample(out.cols, Checker::kMaxCompared)) c.expect(out, me, col, sum(me, col));
    return;
  }
  c.expect_each(out, [&](Index row, Index col) -> Expected {
    switch (op) {
      case Op::all_gather: return {c.input_of(row, in, in_place ? row : 0, col)};
      case Op::all_to_all: return {c.input_of(row, in, me, col)};
      case Op::broadcast: return {c.input_of(0, in, 0, col)};
      case Op::send_recv: return {c.input_of((me + ranks - 1) % ranks, in, 0, col)};
      default: return sum(op == Op::reduce_scatter ? me : 0, col);
    }
  });
}

}  // namespace

Plan collective_plan(const std::function<Collective(const BufferSet&)>& call_on, const std::string& label) {
  return [=](const Setup& setup) {
    setup.group->require(call_on(setup.buffers));
    return std::vector<Candidate>{
        {label, [=, peers = setup.group](Stream& stream, const BufferSet& s) { peers->enqueue(stream, call_on(s)); }}};
  };
}

std::string collective_case_name(Op op, Index bytes, DType dtype, int ranks) {
  return fmt::format("{}/size:{}/dtype:{}/ranks:{}", traits_of(op).name, bytes, name_of(dtype), ranks);
}

Link collective_link(Op op, const GroupShape& group, Index bytes) {
  const double trips = traits_of(op).trips;
  return {bytes, trips > 0 ? trips * (group.size - 1) / group.size : 1};
}

void add_collective(Workload& w, Op op, const GroupShape& group, Index size, DType dtype, bool in_place,
                    Index part_multiple) {
  const Index parts = sends_parts(op) || receives_parts(op) ? group.size : 1;
  // Sizes too small for that still run, with whole elements.
  const Index multiple = parts > 1 && size / parts >= part_multiple ? part_multiple : 1;
  const Index count = size / parts / multiple * multiple / size_of(dtype);
  const Index bytes = count * parts * size_of(dtype);
  if (count == 0) w.skip(fmt::format("the least size is {} bytes: an element in each part", parts * size_of(dtype)));
  ops::skip_gemm_types(w, dtype);
  w.set_link(collective_link(op, group, bytes));

  const Tensor in =
      in_place ? w.input("buffer", parts, count, dtype) : w.input("in", sends_parts(op) ? parts : 1, count, dtype);
  const Tensor out = in_place           ? in
                     : op == Op::reduce ? w.partial_output("out", 1, count, dtype)
                                        : w.output("out", receives_parts(op) ? parts : 1, count, dtype);
  if (adds(op)) w.sum_exactly(in, group);

  const auto call_on = [=](const BufferSet& s) { return Collective{op, s[in], s[out], count, in.dtype}; };
  std::string label = bytes == size ? "" : fmt::format("rounded down to {} bytes", bytes);
  if (bytes != size && multiple > 1) label += fmt::format(", for parts of a multiple of {} bytes", multiple);
  Step step{
      .group = group, .cost = {0, bytes}, .plan = collective_plan(call_on, label), .check = [=](Checker& checker) {
        check(checker, op, in, out, group.size);
      }};
  (in_place ? step.updates : step.reads) = {in};
  if (!in_place) step.writes = {out};
  w.add(step);
}

namespace {

Registration registration_of(const Traits& traits) {
  Key in_place = choice_key("inplace", {"0", "1"}, "Whether the output overwrites the input").as_option("0");
  in_place.aliases = {{"false", "0"}, {"true", "1"}};
  const auto build = [op = traits.op](const Case& c, Workload& w) {
    add_collective(w, op, Mesh::of(c).tp, c.size("size"), c.dtype(), c.text("inplace") == "1", kPartMultiple);
  };
  return {.family = with_mesh(Parallelism::groups,
                              {traits.name,
                               {size_key("size", "Bytes of the whole array, as in nccl-tests"), in_place, dtype_key()},
                               build}),
          .summary = traits.summary,
          .work = fmt::format(
              "algbw = size / time; busbw = algbw{}",
              traits.trips == 0 ? "" : fmt::format(" x {}(ranks - 1) / ranks", traits.trips == 1 ? "" : "2 ")),
          .example = "size:1K..16Mx4",
          .smoke = {traits.smoke},
          .smoke_on_cuda = {"size:1000/launch:graph"}};
}

const std::vector<Registrar> collective_families = [] {
  std::vector<Registrar> all;
  std::ranges::transform(kCollectives, std::back_inserter(all),
                         [](const Traits& each) { return Registrar(registration_of(each)); });
  return all;
}();

}  // namespace

}  // namespace layerbench
