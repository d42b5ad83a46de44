#include <bit>

#include "common/device/cuda/launch.cuh"
#include "kernels/cuda/attention.h"
#include "kernels/cuda/divisor.cuh"
#include "kernels/cuda/reduce.cuh"

// Attention for a few queries, where reading K and V is all that should take time. A *row* is one head of one query.
// A block takes several rows that share a KV head, and one split of their keys. It goes through those in tiles: first
// all scores, then their exponentials, then V. A second kernel merges the splits.
namespace layerbench::kernels {
namespace {

constexpr int kSplitThreads = 128;
constexpr int kSplitBlocksPerSm = 4;
constexpr int kTileScores = 2048;
constexpr int kScoredKeys = 4;  // by a thread at once, with two packs of each
constexpr int kSummedKeys = 8;  // by a thread at once, with one pack of each
constexpr int kMaxSplits = kSplitThreads;

struct SplitKv {
  AttentionShape shape;
  AttentionOperands operands;
  Divisor page;
  unsigned pages_per_sequence;
  unsigned group;       // of query heads
  unsigned row_blocks;  // for each KV head
  unsigned splits;
  int keys_per_split;
  unsigned key_lane_bits;    // log2 of the threads that share a key of K
  unsigned value_lane_bits;  // and of V

  // For each row of O and each split: the greatest score and the sum of exponentials, and the output times that sum.
  float2* statistics;
  float* outputs;
};

template <int Rows>
struct SplitTile {
  static constexpr int kKeys = kTileScores / Rows;

  struct Row {
    Index q;        // its offset in Q
    Index partial;  // its place among the statistics and outputs; -1 beyond the last row
    int first_key;
    int end_key;
    float greatest;
    float sum;
    float rescale;  // of what the earlier tiles gave
  };

  Pack<float, 4> sums[kSplitThreads * 2];
  struct alignas(kPackBytes) Weights : Floats<Rows> {
  } weights[kKeys];
  alignas(kPackBytes) unsigned slots[kKeys];  // the keys' rows in K and V
  Row rows[Rows];
};

template <class Combine>
__device__ __forceinline__ float across_warp(float value, Combine combine) {
#pragma unroll
  for (int offset = kWarp / 2; offset > 0; offset /= 2) {
    value = combine(value, __shfl_xor_sync(0xffffffff, value, offset));
  }
  return value;
}

template <class T, int Width, int Rows>
__device__ __forceinline__ void score_keys(const SplitKv& p, const T* k, int count, SplitTile<Rows>& tile) {
  const T* q = static_cast<const T*>(p.operands.q);
  const auto size = static_cast<unsigned>(p.shape.head_dim);
  const auto stride = static_cast<unsigned>(p.shape.k.token);
  const unsigned lanes = 1U << p.key_lane_bits;
  const unsigned lane = threadIdx.x & (lanes - 1);
  const int keys_at_once = (kSplitThreads >> p.key_lane_bits) * kScoredKeys;
#pragma unroll 1
  for (int start = 0; start < count; start += keys_at_once) {
    const int first = start + static_cast<int>(threadIdx.x >> p.key_lane_bits) * kScoredKeys;
    Floats<Rows> dots[kScoredKeys] = {};
#pragma unroll 1
    for (unsigned col = lane * Width; col < size; col += 2 * lanes * Width) {
      // A pack beyond the head is a copy of the first, and meets zeros.
      const bool has_second = col + lanes * Width < size;
      const unsigned cols[2] = {col, has_second ? col + lanes * Width : col};
      Pack<T, Width> packs[2][kScoredKeys];
#pragma unroll
      for (int i = 0; i < 2 * kScoredKeys; ++i) {
        packs[i % 2][i / 2] = load_pack<Width>(k + std::size_t{tile.slots[first + i / 2]} * stride + cols[i % 2]);
      }
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        Floats<Width> keys[kScoredKeys];
#pragma unroll
        for (int key = 0; key < kScoredKeys; ++key) keys[key] = widen(packs[half][key]);
#pragma unroll
        for (int row = 0; row < Rows; ++row) {
          Pack<T, Width> pack{};
          if (half == 0 || has_second) pack = load_pack<Width>(q + tile.rows[row].q + cols[half]);
          const Floats<Width> query = widen(pack);
#pragma unroll
          for (int i = 0; i < Width * kScoredKeys; ++i) {
            dots[i % kScoredKeys][row] += query[i / kScoredKeys] * keys[i % kScoredKeys][i / kScoredKeys];
          }
        }
      }
    }
#pragma unroll 1
    for (int offset = static_cast<int>(lanes) / 2; offset > 0; offset /= 2) {
#pragma unroll
      for (int i = 0; i < kScoredKeys * Rows; ++i) {
        dots[i / Rows][i % Rows] += __shfl_xor_sync(0xffffffff, dots[i / Rows][i % Rows], offset);
      }
    }
    if (lane > 0) continue;
#pragma unroll
    for (int key = 0; key < kScoredKeys; ++key) tile.weights[first + key] = {dots[key]};
  }
}

// A warp for each row. The weights from `count` to `padded` become zeros.
template <class T, int Rows>
__device__ __forceinline__ void weigh_keys(const SplitKv& p, int first_key, int count, int padded,
                                           SplitTile<Rows>& tile) {
  const int lane = static_cast<int>(threadIdx.x % kWarp);
#pragma unroll 1
  for (int r = static_cast<int>(threadIdx.x / kWarp); r < Rows; r += kSplitThreads / kWarp) {
    auto& row = tile.rows[r];
    const float before = row.greatest;
    float greatest = before;
#pragma unroll 1
    for (int key = lane; key < padded; key += kWarp) {
      float score = -INFINITY;
      if (key < count && first_key + key >= row.first_key && first_key + key < row.end_key) {
        score = tile.weights[key][r] * p.shape.scale;
        if (p.shape.softcap > 0) score = p.shape.softcap * tanhf(__fdividef(score, p.shape.softcap));
      }
      tile.weights[key][r] = score;
      greatest = fmaxf(greatest, score);
    }
    greatest = across_warp(greatest, [](float left, float right) { return fmaxf(left, right); });
    const float shift = greatest == -INFINITY ? 0 : greatest;  // a row may see no key of a split
    float sum = 0;
#pragma unroll 1
    for (int key = lane; key < padded; key += kWarp) {
      tile.weights[key][r] = exp_for<T>(tile.weights[key][r] - shift);
      sum += tile.weights[key][r];
    }
    sum = across_warp(sum, [](float left, float right) { return left + right; });
    if (lane > 0) continue;
    row.rescale = exp_for<T>(before - shift);
    row.greatest = greatest;
    row.sum = row.sum * row.rescale + sum;
    if (row.partial >= 0) p.statistics[row.partial] = {greatest, row.sum};
  }
}

template <class T, int Width, int Rows>
__device__ __forceinline__ void sum_values(const SplitKv& p, const T* v, int count, bool is_first_tile,
                                           SplitTile<Rows>& tile) {
  const auto size = static_cast<unsigned>(p.shape.v_dim);
  const auto stride = static_cast<unsigned>(p.shape.v.token);
  const unsigned cols_at_once = Width << p.value_lane_bits;
  const int keys_at_once = (kSplitThreads >> p.value_lane_bits) * kSummedKeys;
  auto* shares = reinterpret_cast<float*>(tile.sums);
#pragma unroll 1
  for (unsigned start = 0; start < size; start += cols_at_once) {
    const unsigned col = start + (threadIdx.x * Width & (cols_at_once - 1));
    Floats<Width> sums[Rows] = {};
#pragma unroll 1
    for (int first = static_cast<int>(threadIdx.x >> p.value_lane_bits) * kSummedKeys; first < count && col < size;
         first += keys_at_once) {
      Pack<T, Width> packs[kSummedKeys];
#pragma unroll
      for (int key = 0; key < kSummedKeys; ++key) {
        packs[key] = load_pack<Width>(v + std::size_t{tile.slots[first + key]} * stride + col);
      }
#pragma unroll
      for (int key = 0; key < kSummedKeys; ++key) {
        const Floats<Width> values = widen(packs[key]);
        const auto weights = tile.weights[first + key];
#pragma unroll
        for (int i = 0; i < Rows * Width; ++i) sums[i / Width][i % Width] += weights[i / Width] * values[i % Width];
      }
    }

    // The threads that share a column have had different keys.
#pragma unroll
    for (int r = 0; r < Rows; ++r) {
      const auto& row = tile.rows[r];
      if (row.partial < 0) break;
#pragma unroll
      for (int i = 0; i < Width; ++i) shares[threadIdx.x * Width + i] = sums[r][i];
      __syncthreads();
#pragma unroll 1
      for (unsigned i = threadIdx.x; i < cols_at_once && start + i < size; i += kSplitThreads) {
        float* output = p.outputs + row.partial * size + start + i;
        float total = is_first_tile ? 0 : *output * row.rescale;
#pragma unroll 1
        for (unsigned share = i; share < kSplitThreads * Width; share += cols_at_once) total += shares[share];
        *output = total;
      }
      __syncthreads();
    }
  }
}

template <class T, int Width, int Rows>
__global__ void __launch_bounds__(kSplitThreads, Rows == 8 ? 3 : 4) split_kv_kernel(const SplitKv p) {
  using Tile = SplitTile<Rows>;
  __shared__ Tile tile;
  const AttentionShape& s = p.shape;

  // Blocks that read the same or neighbouring memory run together.
  unsigned rest = blockIdx.x;
  const auto next_index = [&](Index count) {
    const unsigned index = rest % static_cast<unsigned>(count);
    rest /= static_cast<unsigned>(count);
    return index;
  };
  const unsigned first_row = next_index(p.row_blocks) * Rows;
  const unsigned kv_head = next_index(s.kv_heads);
  const unsigned split = next_index(p.splits);
  const Index sequence = rest;

  if (threadIdx.x < Rows) {
    const unsigned last_row = static_cast<unsigned>(s.seq) * p.group - 1;
    const bool exists = first_row + threadIdx.x <= last_row;
    const unsigned row = exists ? first_row + threadIdx.x : last_row;
    const Index query = row / p.group;
    const Index token = sequence * s.seq + query;
    const Index head = Index{kv_head} * p.group + row % p.group;
    const Index end_key = s.causal ? query + 1 + s.kv_seq - s.seq : s.kv_seq;
    tile.rows[threadIdx.x] = {token * s.q.token + head * s.q.head,
                              exists ? (token * s.heads + head) * p.splits + split : -1,
                              static_cast<int>(s.window > 0 && end_key > s.window ? end_key - s.window : 0),
                              static_cast<int>(end_key),
                              -INFINITY,
                              0,
                              0};
  }
  __syncthreads();
  const int begin = tile.rows[0].first_key + static_cast<int>(split) * p.keys_per_split;
  const int last_end = tile.rows[Rows - 1].end_key;
  const int end = begin + p.keys_per_split < last_end ? begin + p.keys_per_split : last_end;

  // Even an empty split has a tile, which writes its zeros.
#pragma unroll 1
  for (int first = begin; first == begin || first < end; first += Tile::kKeys) {
    const int count = end - first < Tile::kKeys ? end - first : Tile::kKeys;
    // The last key fills the tile, so that no load needs a condition.
#pragma unroll
    for (int i = 0; i < Tile::kKeys / kSplitThreads; ++i) {
      const int place = i * kSplitThreads + static_cast<int>(threadIdx.x);
      const Index key = place < count ? first + place : end - 1;
      Index slot = sequence * s.kv_seq + key;
      if (s.page > 0) {
        const Index page = p.page.quotient(key);
        slot = (p.operands.page_table[sequence * p.pages_per_sequence + page] - page) * s.page + key;
      }
      tile.slots[place] = static_cast<unsigned>(slot);
    }
    __syncthreads();
    score_keys<T, Width>(p, static_cast<const T*>(p.operands.k) + kv_head * s.k.head, count, tile);
    __syncthreads();
    weigh_keys<T>(p, first, count, (count + kSummedKeys - 1) & -kSummedKeys, tile);
    __syncthreads();
    sum_values<T, Width>(p, static_cast<const T*>(p.operands.v) + kv_head * s.v.head, count, first == begin, tile);
  }
}

// A block for each row of O, with a thread for each split or more.
template <class T>
__global__ void merge_splits_kernel(const SplitKv p) {
  __shared__ float factors[kMaxSplits];
  const Index first = Index{blockIdx.x} * p.splits;
  const float sink = p.shape.sinks ? p.operands.sinks[blockIdx.x % static_cast<unsigned>(p.shape.heads)] : -INFINITY;
  const float2 mine = threadIdx.x < p.splits ? p.statistics[first + threadIdx.x] : float2{-INFINITY, 0};
  const float greatest = fmaxf(row_max(mine.x), sink);
  const float factor = expf(mine.x - greatest);
  factors[threadIdx.x] = factor / (row_sum(mine.y * factor) + expf(sink - greatest));
  __syncthreads();
  for (Index col = threadIdx.x; col < p.shape.v_dim; col += blockDim.x) {
    Floats<1> total{};
#pragma unroll 8
    for (unsigned split = 0; split < p.splits; ++split) {
      total[0] += factors[split] * p.outputs[(first + split) * p.shape.v_dim + col];
    }
    store(static_cast<T*>(p.operands.o) + blockIdx.x * p.shape.v_dim + col, total);
  }
}

unsigned lane_bits(Index wanted, Index least, Index most) {
  return static_cast<unsigned>(std::bit_width(static_cast<std::uint64_t>(std::clamp(wanted, least, most) - 1)));
}

template <class T, int Width, int Rows>
AttentionAlgorithm plan_splits(Device& device, const AttentionShape& s) {
  const Index group = s.heads / s.kv_heads;
  const Index row_blocks = ceil_div(s.seq * group, Rows);
  const Index blocks_per_split = s.batch * s.kv_heads * row_blocks;

  // With eight waves of blocks the last one hardly counts, but short splits spend their time on starting and merging.
  constexpr Index kLeastKeys = 128;
  const Index wanted = ceil_div(Index{8} * kSplitBlocksPerSm * device.info().processors, blocks_per_split);
  const Index keys = s.kv_seq - s.first_key(0);
  const Index keys_per_split = round_up(ceil_div(keys, std::min<Index>(wanted, kMaxSplits)), kLeastKeys);
  const Index splits = ceil_div(keys, keys_per_split);

  const Index rows = s.batch * s.seq * s.heads;
  const Memory statistics = device.allocate(product({rows, splits, sizeof(float2)}));
  const Memory outputs = device.allocate(product({rows, splits, s.v_dim, sizeof(float)}));
  const SplitKv plan{.shape = s,
                     .operands = {},
                     .page = Divisor(std::max<Index>(s.page, 1)),
                     .pages_per_sequence = static_cast<unsigned>(s.pages_per_sequence()),
                     .group = static_cast<unsigned>(group),
                     .row_blocks = static_cast<unsigned>(row_blocks),
                     .splits = static_cast<unsigned>(splits),
                     .keys_per_split = static_cast<int>(keys_per_split),
                     // The fewest lanes are those with which the threads' keys stay within a tile.
                     .key_lane_bits = lane_bits(ceil_div(s.head_dim, Index{2} * Width), 2, 8),
                     .value_lane_bits = lane_bits(s.v_dim / Width, 4, kSplitThreads),
                     .statistics = reinterpret_cast<float2*>(statistics.get()),
                     .outputs = reinterpret_cast<float*>(outputs.get())};
  return {"split-KV kernel", [=, workspace = std::pair(statistics, outputs)](Stream& on, const AttentionOperands& x) {
            SplitKv p = plan;
            p.operands = x;
            launch(native(on), blocks_per_split * splits, kSplitThreads, split_kv_kernel<T, Width, Rows>, p);
            launch(native(on), rows, splits > 1 ? kMaxSplits : kWarp, merge_splits_kernel<T>, p);
          }};
}

}  // namespace

AttentionAlgorithm split_kv_attention(Device& device, const AttentionShape& shape, bool in_packs) {
  if (std::max({shape.batch * (shape.kv_seq + shape.page), shape.seq * shape.heads, shape.k.token, shape.v.token}) >
      kGiB) {
    throw Skip("the split-KV kernel takes at most 2^30 keys, rows, or elements of a token");
  }
  AttentionAlgorithm algorithm;
  visit_cuda_type(shape.dtype, [&]<class T>(T) {
    if (!in_packs) {
      algorithm = plan_splits<T, 1, 4>(device, shape);
    } else if (shape.seq * (shape.heads / shape.kv_heads) <= 4) {
      algorithm = plan_splits<T, kPackWidth<T>, 4>(device, shape);
    } else {
      algorithm = plan_splits<T, kPackWidth<T>, 8>(device, shape);
    }
  });
  return algorithm;
}

}  // namespace layerbench::kernels
