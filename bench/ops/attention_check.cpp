#include "bench/ops/attention_check.h"

#include <algorithm>
#include <set>

#include "common/harness/checker.h"
#include "kernels/reference/attention.h"

namespace layerbench::ops {
namespace {

using kernels::AttentionShape;

constexpr Index kAffordableProducts = 256 * kMiB;
constexpr Index kFetchCost = 8;  // of a head's K and V, in rows of the reference

// The keys that a query sees. Kernels have the shape's own functions for this, so the check doesn't use those.
struct Visible {
  Index first;
  Index end;

  Visible(const AttentionShape& s, Index query) : first(0), end(s.causal ? s.kv_seq - (s.seq - 1 - query) : s.kv_seq) {
    if (s.window > 0 && end > s.window) first = end - s.window;
  }
};

// The two queries around the first and the last place where the query, its last key or its first enters another tile
// or page, and around the first that the window cuts short.
std::vector<Index> edge_queries(const AttentionShape& s) {
  std::set<Index> edges;
  const auto add = [&](Index query) {
    if (query > 0 && query < s.seq) edges.insert({query - 1, query});
  };
  const Index cached = s.kv_seq - s.seq;
  add(s.window - cached);
  for (const Index tile : std::initializer_list<Index>{16, 32, 64, 128, 256, 512, s.page}) {
    for (const Index ahead : {Index{0}, cached, cached + (s.window > 0 ? 1 - s.window : 0)}) {
      if (tile == 0) continue;
      add(round_up(std::max<Index>(ahead, 0) + 1, tile) - ahead);
      add((s.seq - 1 + ahead) / tile * tile - ahead);
    }
  }
  return {edges.begin(), edges.end()};
}

// Of a KV head's rows, which are the heads of its group for each query in turn.
std::set<Index> sample_rows(Checker& c, const AttentionShape& s, Index most) {
  const Index group = s.heads / s.kv_heads;
  const std::vector<Index> anywhere = c.sample(s.seq * group, most);
  std::set<Index> rows(anywhere.begin(), anywhere.end());
  const std::vector<Index> edges = edge_queries(s);
  for (const Index i : c.sample(std::ssize(edges) * group, most)) rows.insert(edges[i / group] * group + i % group);
  return rows;
}

// The keys and values of one sequence and KV head that some of its rows see, in their order.
class FetchedHead {
 public:
  FetchedHead(Checker& c, const AttentionShape& s, const AttentionTensors& t, Index sequence, Index kv_head,
              const std::set<Index>& q_rows, const std::vector<Index>& cols)
      : key_size_(s.head_dim), value_size_(std::ssize(cols)) {
    std::vector<std::pair<Index, Index>> rows;  // in K and V, and here
    for (const Index q_row : q_rows) {
      const Visible visible(s, q_row / (s.heads / s.kv_heads));
      for (Index key = std::max(visible.first, held_.empty() ? 0 : held_.back() + 1); key < visible.end; ++key) {
        const auto page = [&] { return c.at(t.page_table, 0, sequence * s.pages_per_sequence() + key / s.page); };
        rows.emplace_back(s.page > 0 ? static_cast<Index>(page()) * s.page + key % s.page : sequence * s.kv_seq + key,
                          std::ssize(held_));
        held_.push_back(key);
      }
    }
    std::ranges::sort(rows);  // as the checker reads fastest
    keys_.resize(rows.size() * key_size_);
    values_.resize(rows.size() * value_size_);
    for (const auto& [from, to] : rows) {
      const RowValues key = c.row(t.k, from);
      const RowValues value = c.row(t.v, from);
      for (Index i = 0; i < key_size_; ++i) keys_[to * key_size_ + i] = static_cast<float>(key(kv_head * s.k.head + i));
      for (Index i = 0; i < value_size_; ++i) {
        values_[to * value_size_ + i] = static_cast<float>(value(kv_head * s.v.head + cols[i]));
      }
    }
  }

  std::span<const float> keys(const Visible& visible) const { return rows_of(keys_, key_size_, visible); }
  std::span<const float> values(const Visible& visible) const { return rows_of(values_, value_size_, visible); }

 private:
  std::span<const float> rows_of(std::span<const float> all, Index size, const Visible& visible) const {
    const Index first = std::ranges::lower_bound(held_, visible.first) - held_.begin();
    return all.subspan(first * size, (visible.end - visible.first) * size);
  }

  Index key_size_;
  Index value_size_;
  std::vector<Index> held_;
  std::vector<float> keys_;
  std::vector<float> values_;
};

}  // namespace

void check_attention(Checker& c, const AttentionShape& s, const AttentionTensors& t, const Tensor& o) {
  const Index group = s.heads / s.kv_heads;
  const Visible typical(s, s.seq / 2);
  // However few keys a row has, comparing it costs as much as 16 do.
  const Index affordable = kAffordableProducts / ((typical.end - typical.first + 16) * (s.head_dim + s.v_dim));
  const Index most_kv_heads = std::max<Index>(4, affordable / (std::min<Index>(group * s.seq, 64) + kFetchCost));
  const std::vector<Index> kv_heads = c.sample(s.batch * s.kv_heads, most_kv_heads);

  for (const Index chosen : kv_heads) {
    const Index sequence = chosen / s.kv_heads;
    const Index kv_head = chosen % s.kv_heads;
    const std::set<Index> rows = sample_rows(c, s, std::max<Index>(8, affordable / std::ssize(kv_heads)));
    const std::vector<Index> cols = c.sample(s.v_dim, s.v_dim);
    const FetchedHead fetched(c, s, t, sequence, kv_head, rows, cols);

    std::vector<float> q(s.head_dim);
    for (const Index row : rows) {
      const Index token = sequence * s.seq + row / group;
      const Index head = kv_head * group + row % group;
      const Visible visible(s, row / group);
      for (Index i = 0; i < s.head_dim; ++i) q[i] = static_cast<float>(c.at(t.q, token, head * s.q.head + i));
      const std::vector<Expected> expected =
          reference::attention({q, fetched.keys(visible), fetched.values(visible), s.scale, s.softcap,
                                s.sinks ? std::optional(c.at(t.sinks, 0, head)) : std::nullopt, s.dtype});
      for (std::size_t i = 0; i < cols.size(); ++i) c.expect(o, token, head * s.v_dim + cols[i], expected[i]);
    }
  }
}

}  // namespace layerbench::ops
