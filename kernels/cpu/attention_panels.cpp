// Q, the scores and O are kept transposed, in panels of a few vectors of rows. Both products then take K and V as they
// lie, an element at a time, and the softmax never has to look across lanes.
#include "kernels/cpu/attention_task.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention_panels.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/attention-inl.h"

HWY_BEFORE_NAMESPACE();
namespace layerbench::kernels::HWY_NAMESPACE {
namespace {

// The sums of a block fill three quarters of the registers.
constexpr Index kPanelVectors = 3;
constexpr Index kBlock = kHas32Registers ? 8 : 4;  // keys, or columns of V
constexpr Index kTileKeys = 128;

HWY_INLINE Index panel_rows() { return kPanelVectors * lanes(); }

// Odd in lines, so that a tile's rows fall into different cache sets, and with room for a block that starts at the end.
HWY_INLINE Index spacing_of(Index size) { return (ceil_div(size + kBlock, 16) | 1) * 16; }

// Each part has a row for each element or key, and a lane for each of the panel's rows.
struct Panel {
  AttentionTask::Range rows;
  float* greatest;
  float* total;
  float* q;
  float* o;

  static Index floats(const AttentionShape& s) { return (2 + s.head_dim + round_up(s.v_dim, kBlock)) * panel_rows(); }
};

// Consecutive keys and their values, in fp32.
struct KeyTile {
  AttentionTask::Range keys;
  const float* k;
  const float* v;
  Index k_spacing;
  Index v_spacing;
};

// kBlock rows of `to`: row i is the sum over j of a[i][j] times row j of `panel`. One that accumulates takes a[j][i],
// and adds to what `to` held, times each lane's factor.
template <Index Vectors, bool Accumulates, Index... I>
HWY_NOINLINE void multiply(Numbers<I...> /*sums*/, const float* a, Index spacing, const float* panel, Index depth,
                           const float* factors, float* to) {
  const Index across = Accumulates ? 1 : spacing;
  const Index along = Accumulates ? spacing : 1;
  [&](auto... sums) HWY_ATTR {
#pragma GCC unroll 2
    for (const float* end = panel + depth * panel_rows(); panel < end; a += along, panel += panel_rows()) {
      ((sums = hn::MulAdd(splat(a[I / Vectors * across]), widen(panel + I % Vectors * lanes()), sums)), ...);
    }
    const auto place = [&](Index i) HWY_ATTR { return to + i / Vectors * panel_rows() + i % Vectors * lanes(); };
    if constexpr (Accumulates)
      ((sums = hn::MulAdd(widen(place(I)), widen(factors + I % Vectors * lanes()), sums)), ...);
    (hn::Store(sums, D{}, place(I)), ...);
  }(zero_for<I>()...);
}

void mask(const AttentionTask& task, const Panel& panel, AttentionTask::Range keys, float* logits) {
  const AttentionShape& s = task.shape;
  const Index group = task.group();
  if (s.first_key((panel.rows.end - 1) / group) <= keys.begin && s.end_key(panel.rows.begin / group) >= keys.end)
    return;
  for (Index row = 0; row < panel.rows.size(); ++row) {
    const auto hide = [&](Index begin, Index end) HWY_ATTR {
      for (Index key = begin; key < end; ++key) logits[(key - keys.begin) * panel_rows() + row] = -INFINITY;
    };
    const Index query = (panel.rows.begin + row) / group;
    hide(keys.begin, std::min(keys.end, s.first_key(query)));
    hide(std::max(keys.begin, s.end_key(query)), keys.end);
  }
}

// Turns logits into weights. `factors` then say how much the earlier weights have shrunk.
template <Index... I>
HWY_INLINE void soften(Numbers<I...> /*vectors*/, const Panel& panel, float* logits, Index count, float* factors) {
  float* const end = logits + count * panel_rows();
  [&](auto... greatest) HWY_ATTR {
    for (const float* at = logits; at < end; at += panel_rows()) {
      ((greatest = hn::Max(greatest, widen(at + I * lanes()))), ...);
    }
    (hn::Store(weight_of(widen(panel.greatest + I * lanes()), greatest), D{}, factors + I * lanes()), ...);
    (hn::Store(greatest, D{}, panel.greatest + I * lanes()), ...);
    [&](auto... total) HWY_ATTR {
      const auto weigh = [](float* at, Vec most) HWY_ATTR {
        const Vec weight = weight_of(widen(at), most);
        hn::Store(weight, D{}, at);
        return weight;
      };
      for (float* at = logits; at < end; at += panel_rows()) {
        ((total = hn::Add(total, weigh(at + I * lanes(), greatest))), ...);
      }
      ((total = hn::MulAdd(widen(panel.total + I * lanes()), widen(factors + I * lanes()), total)), ...);
      (hn::Store(total, D{}, panel.total + I * lanes()), ...);
    }(zero_for<I>()...);
  }(widen(panel.greatest + I * lanes())...);
}

template <Index Vectors>
void attend(const AttentionTask& task, const Panel& panel, const KeyTile& tile) {
  const AttentionShape& s = task.shape;
  const AttentionTask::Range keys{std::max(tile.keys.begin, s.first_key(panel.rows.begin / task.group())),
                                  std::min(tile.keys.end, s.end_key((panel.rows.end - 1) / task.group()))};
  if (keys.size() <= 0) return;
  const float* k = tile.k + (keys.begin - tile.keys.begin) * tile.k_spacing;
  const float* v = tile.v + (keys.begin - tile.keys.begin) * tile.v_spacing;
  constexpr NumbersBelow<kBlock * Vectors> kSums;

  float* scores = task.scratch;
  for (Index key = 0; key < keys.size(); key += kBlock) {
    multiply<Vectors, false>(kSums, k + key * tile.k_spacing, tile.k_spacing, panel.q, s.head_dim, nullptr,
                             scores + key * panel_rows());
  }
  cap_logits(s, scores, keys.size() * panel_rows());
  mask(task, panel, keys, scores);
  HWY_ALIGN float factors[kPanelVectors * kMaxLanes];
  soften(NumbersBelow<Vectors>{}, panel, scores, keys.size(), factors);
  for (Index col = 0; col < s.v_dim; col += kBlock) {
    multiply<Vectors, true>(kSums, v + col, tile.v_spacing, scores, keys.size(), factors, panel.o + col * panel_rows());
  }
}

// Where things are in a task's scratch, after the scores.
struct Places {
  Index k = kTileKeys * panel_rows();
  Index v;
  Index panels;

  explicit Places(const AttentionShape& s)
      : v(k + (kTileKeys + kBlock) * spacing_of(s.head_dim)), panels(v + kTileKeys * spacing_of(s.v_dim)) {}
};

Panel panel_at(const AttentionTask& task, Index row) {
  const AttentionShape& s = task.shape;
  float* start = task.scratch + Places(s).panels + (row - task.rows.begin) / panel_rows() * Panel::floats(s);
  return {.rows = {row, std::min(task.rows.end, row + panel_rows())},
          .greatest = start,
          .total = start + panel_rows(),
          .q = start + 2 * panel_rows(),
          .o = start + (2 + s.head_dim) * panel_rows()};
}

template <class T>
void start(const AttentionTask& task, const Panel& panel) {
  const AttentionShape& s = task.shape;
  std::fill_n(panel.greatest, Panel::floats(s), 0.0F);
  std::fill_n(panel.greatest, panel_rows(), PartialRow::kNoLogit);
  float* widened = task.scratch + Places(s).k;
  const Index spacing = spacing_of(s.head_dim);
  for (Index row = 0; row < panel.rows.size(); ++row) {
    widen_row(static_cast<const T*>(task.operands.q) + task.q_offset(task.kv_heads.begin, panel.rows.begin + row),
              s.head_dim, widened + row * spacing);
  }
  const float factor = q_factor(s);
  for (Index i = 0; i < s.head_dim; ++i) {
    for (Index row = 0; row < panel.rows.size(); ++row)
      panel.q[i * panel_rows() + row] = widened[row * spacing + i] * factor;
  }
}

template <class T>
KeyTile fetch(const AttentionTask& task, AttentionTask::Range keys) {
  const AttentionShape& s = task.shape;
  Index slots[kTileKeys];
  for (Index key = 0; key < keys.size(); ++key) slots[key] = task.slot(keys.begin + key);
  const auto widened = [&](const T* from, Index stride, Index size, float* to) HWY_ATTR {
    for (Index key = 0; key < keys.size(); ++key)
      widen_row(from + slots[key] * stride, size, to + key * spacing_of(size));
    return to;
  };
  const T* k = static_cast<const T*>(task.operands.k) + task.kv_heads.begin * s.k.head;
  const T* v = static_cast<const T*>(task.operands.v) + task.kv_heads.begin * s.v.head;
  const float* k_tile = widened(k, s.k.token, s.head_dim, task.scratch + Places(s).k);
  if (s.v.token == s.k.token && std::less_equal{}(k, v) && std::less_equal{}(v + s.v_dim, k + s.head_dim)) {
    return {keys, k_tile, k_tile + (v - k), spacing_of(s.head_dim), spacing_of(s.head_dim)};
  }
  return {keys, k_tile, widened(v, s.v.token, s.v_dim, task.scratch + Places(s).v), spacing_of(s.head_dim),
          spacing_of(s.v_dim)};
}

void finish(const AttentionTask& task, const Panel& panel) {
  float* sums = task.scratch + Places(task.shape).v;
  for (Index row = 0; row < panel.rows.size(); ++row) {
    for (Index col = 0; col < task.shape.v_dim; ++col) sums[col] = panel.o[col * panel_rows() + row];
    task.finish(task.kv_heads.begin, panel.rows.begin + row, {panel.greatest[row], panel.total[row], sums});
  }
}

void run_panels(const AttentionTask& task) {
  const auto for_each_panel = [&](const auto& body) HWY_ATTR {
    for (Index row = task.rows.begin; row < task.rows.end; row += panel_rows()) body(panel_at(task, row));
  };
  visit_cpu_type(task.shape.dtype, [&](auto element) HWY_ATTR {
    using T = decltype(element);
    for_each_panel([&](const Panel& panel) HWY_ATTR { start<T>(task, panel); });
    for (Index key = task.keys.begin; key < task.keys.end; key += kTileKeys) {
      const KeyTile tile = fetch<T>(task, {key, std::min(task.keys.end, key + kTileKeys)});
      for_each_panel([&](const Panel& panel) HWY_ATTR {
        constexpr std::array kByVectors{attend<1>, attend<2>, attend<kPanelVectors>};
        kByVectors[(panel.rows.size() - 1) / lanes()](task, panel, tile);
      });
    }
  });
  for_each_panel([&](const Panel& panel) HWY_ATTR { finish(task, panel); });
}

}  // namespace

AttentionKernel panels_kernel(const AttentionShape& s) {
  // A task's panels share each tile of K and V, and should stay in a core's cache.
  constexpr Index kTaskFloats = 128 * kKiB;
  const Index of_a_head = ceil_div(s.seq * s.heads / s.kv_heads, panel_rows());
  const Index to_busy_all = s.batch * s.kv_heads * of_a_head / (4 * Index{thread_count()});
  const Index most = std::max(kPanelVectors, std::min(kTaskFloats / Panel::floats(s), to_busy_all));
  const Index panels = ceil_div(of_a_head, ceil_div(of_a_head, most));
  return {"own panels", 1, panels * panel_rows(), Places(s).panels + panels * Panel::floats(s), run_panels};
}

}  // namespace layerbench::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace layerbench::kernels {

HWY_EXPORT(panels_kernel);

AttentionKernel attention_by_panels(const AttentionShape& shape) { return HWY_DYNAMIC_DISPATCH(panels_kernel)(shape); }

}  // namespace layerbench::kernels
#endif
