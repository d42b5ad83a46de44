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
constexpr int kTileKeys = 256;
constexpr int kScoredKeys = 4;           // by a thread at once, with two packs of each
constexpr int kSummedKeys = 8;           // by a thread at once, with one pack of each
constexpr int kKeyStep = kSplitThreads;  // the most that a block scores at once
constexpr int kMinKeyLanes = 4;
constexpr int kMaxKeyLanes = 8;
constexpr int kMaxSplits = kSplitThreads;

struct SplitKv {
  AttentionShape shape;
  AttentionOperands operands;
  Divisor page;
  unsigned pages_per_sequence;
  unsigned k_stride_bytes;
  unsigned v_stride_bytes;
  unsigned group;       // of query heads
  unsigned row_blocks;  // for each KV head
  unsigned col_blocks;  // more than 1 only if a head of V has more packs than a block has threads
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
  struct Row {
    Index q;        // its offset in Q
    Index partial;  // its place among the statistics and outputs; -1 beyond the last row
    int first_key;
    int end_key;
    float greatest;
    float sum;
    float rescale;  // of what the earlier tiles gave
  };

  alignas(kPackBytes) float scratch[kSplitThreads * 8];
  alignas(kPackBytes) Floats<Rows> weights[kTileKeys];
  alignas(kPackBytes) unsigned slots[kTileKeys];  // the keys' rows in K and V
  Row rows[Rows];

  // Here, since the loops over K and V have no register to spare.
  unsigned sequence;
  unsigned kv_head;
  unsigned split;
  unsigned first_col;  // of V
};

__device__ __forceinline__ int least(int left, int right) { return left < right ? left : right; }

template <class Combine>
__device__ __forceinline__ float across_warp(float value, Combine combine) {
#pragma unroll
  for (int offset = kWarp / 2; offset > 0; offset /= 2) {
    value = combine(value, __shfl_xor_sync(0xffffffff, value, offset));
  }
  return value;
}

// With a stride in bytes, its address takes one instruction.
template <int Width, class T>
__device__ __forceinline__ Pack<T, Width> load_from_slot(const T* first, unsigned slot, unsigned stride_bytes) {
  return load_pack<Width>(
      reinterpret_cast<const T*>(reinterpret_cast<const char*>(first) + std::size_t{slot} * stride_bytes));
}

// Q in fp32, by row, piece and lane, so that a warp's reads meet no bank twice. It is zero beyond the head.
//
// Each of four lanes ends up with the sums of a quarter of the rows. It has those first among its own, so all lanes
// send and keep the same registers.
template <int Width, int Rows>
struct StagedQueries {
  static constexpr int kPiece = std::min(Width, 4);
  static constexpr int kPieces = Width / kPiece;  // of a pack
  static constexpr int kQuarter = Rows / kMinKeyLanes;

  Pack<float, kPiece> pieces[Rows][2 * kPieces][kMaxKeyLanes];

  __device__ static unsigned own_rows(unsigned lane) { return lane % kMinKeyLanes * kQuarter; }

  template <class T>
  __device__ __forceinline__ void stage(const SplitKv& p, unsigned start, const SplitTile<Rows>& tile) {
    const unsigned lanes = 1U << p.key_lane_bits;
    if (threadIdx.x >= Rows * 2 * lanes) return;
    const unsigned lane = threadIdx.x & (lanes - 1);
    const unsigned row = threadIdx.x / 2 >> p.key_lane_bits;
    const unsigned half = threadIdx.x >> p.key_lane_bits & 1;
    const unsigned col = start + (half * lanes + lane) * Width;
    const T* q = static_cast<const T*>(p.operands.q) + tile.rows[row ^ own_rows(lane)].q;
    const bool is_in_head = col < static_cast<unsigned>(p.shape.head_dim);
    const Floats<Width> query = widen(is_in_head ? load_pack<Width>(q + col) : Pack<T, Width>{});
#pragma unroll
    for (int i = 0; i < Width; ++i) {
      pieces[row][half * kPieces + i / kPiece][lane].words[i % kPiece] = bits_as<std::uint32_t>(query[i]);
    }
  }

  template <class T>
  __device__ __forceinline__ void add_products(Floats<Rows> (&dots)[kScoredKeys],
                                               const Pack<T, Width> (&packs)[2][kScoredKeys], unsigned lane) const {
#pragma unroll
    for (int piece = 0; piece < 2 * kPieces; ++piece) {
#pragma unroll
      for (int row = 0; row < Rows; ++row) {
        const Floats<kPiece> query = widen(Pack<float, kPiece>(pieces[row][piece][lane]));
#pragma unroll
        for (int key = 0; key < kScoredKeys; ++key) {
          const Floats<Width> elements = widen(packs[piece / kPieces][key]);
#pragma unroll
          for (int i = 0; i < kPiece; ++i) dots[key][row] += query[i] * elements[piece % kPieces * kPiece + i];
        }
      }
    }
  }
};

// Adds the products of two packs for each lane, from column `start` on, to the scores.
template <class T, int Width, int Rows>
__device__ __forceinline__ void score_keys(const SplitKv& p, const T* k, unsigned start, int count,
                                           SplitTile<Rows>& tile) {
  using Queries = StagedQueries<Width, Rows>;
  static_assert(sizeof(Queries) <= sizeof tile.scratch);
  constexpr int kQuarter = Queries::kQuarter;
  const auto size = static_cast<unsigned>(p.shape.head_dim);
  const unsigned lanes = 1U << p.key_lane_bits;
  const unsigned lane = threadIdx.x & (lanes - 1);
  const unsigned own_rows = Queries::own_rows(lane);
  auto& queries = *reinterpret_cast<Queries*>(tile.scratch);
  queries.template stage<T>(p, start, tile);
  __syncthreads();

  const auto within_head = [&](unsigned col) { return k + (col < size ? col : start); };
  const T* halves[2] = {within_head(start + lane * Width), within_head(start + (lanes + lane) * Width)};
  const int mine = static_cast<int>(threadIdx.x >> p.key_lane_bits) * kScoredKeys;
#pragma unroll 1
  for (int first = mine; first - mine < count; first += kScoredKeys * kSplitThreads >> p.key_lane_bits) {
    Pack<T, Width> packs[2][kScoredKeys];
#pragma unroll
    for (int i = 0; i < 2 * kScoredKeys; ++i) {
      packs[i % 2][i / 2] = load_from_slot<Width>(halves[i % 2], tile.slots[first + i / 2], p.k_stride_bytes);
    }
    __syncwarp();  // or nvcc saves registers by putting some loads off
    Floats<Rows> dots[kScoredKeys] = {};
    queries.add_products(dots, packs, lane);
    const auto add_from = [&](int distance, int row, int theirs) {
#pragma unroll
      for (Floats<Rows>& each : dots) each[row] += __shfl_xor_sync(0xffffffff, each[theirs], distance);
    };
#pragma unroll
    for (int row = 0; row < kQuarter; ++row) {
      add_from(1, row, row + kQuarter);
      add_from(1, row + 2 * kQuarter, row + 3 * kQuarter);
      add_from(2, row, row + 2 * kQuarter);
      if (lanes > kMinKeyLanes) add_from(kMinKeyLanes, row, row);
    }
    if (lane >= kMinKeyLanes) continue;
#pragma unroll
    for (int i = 0; i < kScoredKeys * kQuarter; ++i) {
      tile.weights[first + i / kQuarter][static_cast<int>(own_rows) + i % kQuarter] += dots[i / kQuarter][i % kQuarter];
    }
  }
  __syncthreads();
}

// A warp for each row. The weights from `count` on become zeros.
template <class T, int Rows>
__device__ __forceinline__ void weigh_keys(const SplitKv& p, int first_key, int count, SplitTile<Rows>& tile) {
  const int lane = static_cast<int>(threadIdx.x % kWarp);
  const int padded = (count + kKeyStep - 1) & -kKeyStep;
#pragma unroll 1
  for (int r = static_cast<int>(threadIdx.x / kWarp); r < Rows; r += kSplitThreads / kWarp) {
    auto& row = tile.rows[r];
    const float before = lane == 0 ? row.greatest : -INFINITY;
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
    if (row.partial >= 0 && tile.first_col == 0) p.statistics[row.partial] = {greatest, row.sum};
  }
}

template <class T, int Width, int Rows>
__device__ __forceinline__ void sum_values(const SplitKv& p, int count, bool is_first_tile, SplitTile<Rows>& tile) {
  const auto size = static_cast<unsigned>(p.shape.v_dim);
  const unsigned cols = Width << p.value_lane_bits;
  const int keys_at_once = (kSplitThreads >> p.value_lane_bits) * kSummedKeys;
  const unsigned col = tile.first_col + (threadIdx.x * Width & (cols - 1));
  // A thread beyond the head repeats a column, for nothing.
  const T* column = static_cast<const T*>(p.operands.v) + tile.kv_head * p.shape.v.head + (col < size ? col : 0);
  Floats<Width> sums[Rows] = {};
#pragma unroll 1
  for (int done = 0; done < count; done += keys_at_once) {
    const int first = done + static_cast<int>(threadIdx.x >> p.value_lane_bits) * kSummedKeys;
    Pack<T, Width> packs[kSummedKeys];
#pragma unroll
    for (int key = 0; key < kSummedKeys; ++key) {
      packs[key] = load_from_slot<Width>(column, tile.slots[first + key], p.v_stride_bytes);
    }
    __syncwarp();  // or nvcc saves registers by putting some loads off
#pragma unroll
    for (int key = 0; key < kSummedKeys; ++key) {
      const Floats<Width> values = widen(packs[key]);
      const auto& weights = tile.weights[first + key];
#pragma unroll
      for (int i = 0; i < Rows * Width; ++i) sums[i % Rows][i / Rows] += weights[i % Rows] * values[i / Rows];
    }
  }

  // The threads that share a column have had different keys.
#pragma unroll
  for (int r = 0; r < Rows; ++r) {
    const auto& row = tile.rows[r];
    if (row.partial < 0) break;
#pragma unroll
    for (int i = 0; i < Width; ++i) tile.scratch[threadIdx.x * Width + i] = sums[r][i];
    __syncthreads();
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < cols && tile.first_col + i < size; i += kSplitThreads) {
      float* output = p.outputs + row.partial * size + tile.first_col + i;
      float total = is_first_tile ? 0 : *output * row.rescale;
#pragma unroll 1
      for (unsigned share = i; share < kSplitThreads * Width; share += cols) total += tile.scratch[share];
      *output = total;
    }
    __syncthreads();
  }
}

template <class T, int Width, int Rows>
__global__ void __launch_bounds__(kSplitThreads, kSplitBlocksPerSm) split_kv_kernel(const SplitKv p) {
  __shared__ SplitTile<Rows> tile;
  const AttentionShape& s = p.shape;

  // Blocks that read the same or neighbouring memory run together.
  unsigned rest = blockIdx.x;
  const auto next_index = [&](Index count) {
    const unsigned index = rest % static_cast<unsigned>(count);
    rest /= static_cast<unsigned>(count);
    return index;
  };
  const unsigned col_block = next_index(p.col_blocks);
  const unsigned first_row = next_index(p.row_blocks) * Rows;
  const unsigned kv_head = next_index(s.kv_heads);
  const unsigned split = next_index(p.splits);

  if (threadIdx.x == 0) {
    tile.sequence = rest;
    tile.kv_head = kv_head;
    tile.split = split;
    tile.first_col = col_block * kSplitThreads * Width;
  }
  if (threadIdx.x < Rows) {
    const Index sequence = rest;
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

  // Even an empty split has a tile, which writes its zeros.
#pragma unroll 1
  for (int done = 0; done < p.keys_per_split; done += kTileKeys) {
    const int begin = tile.rows[0].first_key + static_cast<int>(tile.split) * p.keys_per_split;
    const int end = least(begin + p.keys_per_split, tile.rows[Rows - 1].end_key);
    const int first = begin + done;
    if (done > 0 && first >= end) break;
    const int count = least(end - first, kTileKeys);
    // The last key fills the tile, so that no load needs a condition.
#pragma unroll
    for (int i = 0; i < kTileKeys / kSplitThreads; ++i) {
      const int place = i * kSplitThreads + static_cast<int>(threadIdx.x);
      const Index key = place < count ? first + place : end - 1;
      Index slot = tile.sequence * s.kv_seq + key;
      if (s.page > 0) {
        const Index page = p.page.quotient(key);
        slot = (p.operands.page_table[tile.sequence * p.pages_per_sequence + page] - page) * s.page + key;
      }
      tile.slots[place] = static_cast<unsigned>(slot);
      tile.weights[place] = {};
    }
#pragma unroll 1
    for (unsigned col = 0; col < s.head_dim; col += 2 * Width << p.key_lane_bits) {
      score_keys<T, Width>(p, static_cast<const T*>(p.operands.k) + tile.kv_head * s.k.head, col, count, tile);
    }
    weigh_keys<T>(p, first, count, tile);
    __syncthreads();
    sum_values<T, Width>(p, count, done == 0, tile);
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
  const Index col_blocks = ceil_div(s.v_dim, Index{kSplitThreads} * Width);
  const Index blocks_per_split = s.batch * s.kv_heads * row_blocks * col_blocks;

  // With eight waves of blocks the last one hardly counts, but short splits spend their time on starting and merging.
  const Index wanted = ceil_div(Index{8} * kSplitBlocksPerSm * device.info().processors, blocks_per_split);
  const Index keys = s.kv_seq - s.first_key(0);
  const Index keys_per_split = round_up(ceil_div(keys, std::min<Index>(wanted, kMaxSplits)), kKeyStep);
  const Index splits = ceil_div(keys, keys_per_split);

  const Index rows = s.batch * s.seq * s.heads;
  const Memory statistics = device.allocate(product({rows, splits, sizeof(float2)}));
  const Memory outputs = device.allocate(product({rows, splits, s.v_dim, sizeof(float)}));
  const SplitKv plan{
      .shape = s,
      .operands = {},
      .page = Divisor(std::max<Index>(s.page, 1)),
      .pages_per_sequence = static_cast<unsigned>(s.pages_per_sequence()),
      .k_stride_bytes = static_cast<unsigned>(s.k.token * sizeof(T)),
      .v_stride_bytes = static_cast<unsigned>(s.v.token * sizeof(T)),
      .group = static_cast<unsigned>(group),
      .row_blocks = static_cast<unsigned>(row_blocks),
      .col_blocks = static_cast<unsigned>(col_blocks),
      .splits = static_cast<unsigned>(splits),
      .keys_per_split = static_cast<int>(keys_per_split),
      .key_lane_bits = lane_bits(ceil_div(s.head_dim, Index{2} * Width), kMinKeyLanes, kMaxKeyLanes),
      .value_lane_bits = lane_bits(s.v_dim / Width, kSummedKeys * kSplitThreads / kTileKeys, kSplitThreads),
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
  const Index token_bytes = std::max(shape.k.token, shape.v.token) * size_of(shape.dtype);
  if (std::max({shape.batch * (shape.kv_seq + shape.page), shape.seq * shape.heads, token_bytes}) > kGiB) {
    throw Skip("the split-KV kernel takes at most 2^30 keys, rows of a sequence, or bytes of a token");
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
