// The numbers that trade one cost against another, each with its reason. They were measured on AMD
// cores with 0.5 and 1 MiB of L2. Only those in `summation` can change a result's bits. What
// follows from a kernel's registers, such as its tile, is with that kernel in kernels/dots.hpp.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cubemm/cpu/context.hpp"

namespace cubemm::cpu {

inline constexpr int64_t kKiB = 1024;
inline constexpr int64_t kMiB = 1024 * kKiB;

/// Sizes in bytes that follow from the caches.
class CacheBudget {
 public:
  /// Any sizes are safe.
  explicit CacheBudget(CacheSizes caches)
      : l1_(std::clamp(caches.l1, 16 * kKiB, 48 * kKiB)),
        l2_(std::clamp(caches.l2, 256 * kKiB, 4 * kMiB)),
        l2_for_blocks_(std::min(l2_, kMiB)) {}

  int64_t l2() const { return l2_; }

  // A tile's share of L2. The rest is for the block of B in use and the one being prefetched.
  /// A's rows with all of their K, which every block of B meets.
  int64_t resident_a() const { return l2_ * 5 / 8; }
  /// A's share when K is cut into windows, or A's rows and their sums when B stays packed.
  int64_t a_window() const { return l2_ * 3 / 8; }
  /// A window of A's rows that few columns read. It is converted and used up while it is hot.
  int64_t narrow_a_window() const { return std::min(l2_ / 4, 128 * kKiB); }
  int64_t sums() const { return l2_ / 2; }
  /// A product this small stays in L1 as one tile, and needs no planning.
  int64_t tiny_product() const { return l1_ / 2; }
  /// The products that are stacked in one tile, so that handing it out costs little.
  int64_t stack() const { return std::min(l2_ / 8, 64 * kKiB); }

  // A block of B, nc x kc.
  /// Of packed weights. It is also how far ahead they are prefetched.
  int64_t packed_block() const { return l2_for_blocks_ / 10; }
  /// Of dense weights, which lies in L2 twice: as stored, and packed.
  int64_t dense_block() const { return std::min(l2_ / 4, 128 * kKiB); }
  /// Of unpacked weights with scales: sized for L2 if several register tiles read it, and for L1 if
  /// one does.
  int64_t scaled_block(bool is_reread) const {
    return is_reread ? std::min(l2_ / 8, 64 * kKiB) : std::min(l1_, 32 * kKiB);
  }
  /// Their rows are prefetched whole up to this size, since long runs of memory stream fastest.
  int64_t whole_rows(bool is_reread) const { return l2_for_blocks_ / (is_reread ? 5 : 2); }
  /// Of weights for inner products, which each few rows read again from L1.
  int64_t in_lanes_block() const { return std::min(l1_, 32 * kKiB); }
  /// Each thread packs dense weights up to this size once. That packing overlaps no multiplying, so
  /// beyond L1 it takes 25 rows to repay.
  int64_t whole_b(int64_t rows) const {
    return rows >= 25 ? std::min(l2_ * 3 / 4, 384 * kKiB) : std::min(l1_ * 3 / 4, 24 * kKiB);
  }

  /// The next tile's activations. Prefetching more would push the current tile out of L2.
  int64_t prefetched_a() const { return l2_for_blocks_ / 4; }
  /// An MoE layer's sums for the output columns that one thread takes through every expert.
  int64_t expert_sums() const { return l2_for_blocks_ * 3 / 8; }

 private:
  int64_t l1_;
  int64_t l2_;
  int64_t l2_for_blocks_;  // a block's fixed costs are repaid at this size, so it grows no further
};

/// How many threads and tiles a call gets. Times are rough cycles.
namespace sharing {
/// A core reads this many weights a cycle, and storing an output costs as much as this much K.
inline constexpr double kWeightsPerCycle = 16;
inline constexpr int64_t kStoreDepth = 32;
/// About twice what waking a thread takes.
inline constexpr double kCyclesPerThread = 20000;
inline constexpr int64_t kElementsPerThread = 1 << 15;  // the same for conversions
/// Conversions share out this much at once, so that two threads rarely fault on one huge page.
inline constexpr int64_t kElementsPerTile = 1 << 23;
/// They read this much of a row, or of a few rows, between two divisions of indices.
inline constexpr int64_t kElementsPerPiece = 1 << 15;
/// Work that makes claiming and opening a tile cost about 1%.
inline constexpr double kCyclesPerTile = 60000;
/// Enough tiles for stealing to even the threads out.
inline constexpr int64_t kTilesPerThread = 4;
/// Among more threads than this, one always ends a whole tile late, so tiles are smaller.
inline constexpr int kFewThreads = 8;
inline constexpr double kCyclesPerSmallTile = 5000;
inline constexpr int64_t kSmallTilesPerThread = 12;
}  // namespace sharing

/// A tile's rows and columns.
namespace tiling {
/// Tile heights, in units of mr, up to which a product is memory-bound, and nearly so.
inline constexpr int64_t kMemoryBoundHeight = 4;
inline constexpr int64_t kNearlyMemoryBoundHeight = 8;
/// Cutting rows finer than this, in the same unit, leaves the register tiles short.
inline constexpr int64_t kLeastHeight = 2;
/// The rows over which fetching, and packing, a block of B cost a few percent.
inline constexpr int64_t kRowsToRepayPacked = 144;
inline constexpr int64_t kRowsToRepayScaled = 192;
inline constexpr int64_t kRowsToRepayDense = 576;
/// More rows than this gain nothing, even where L2 holds them.
inline constexpr int64_t kMostResidentRows = 384;
/// The most converted A that a tile keeps. Kernels read A slowly enough for L3 to supply it.
inline constexpr int64_t kMostConvertedBytes = 6 * kMiB;
/// With no more columns than this, rounding the rows takes longer than multiplying them.
inline constexpr int64_t kConversionBoundColumns = 512;
/// Where A is converted again for each tile, this many columns repay that.
inline constexpr int64_t kColumnsToRepayConversion = 512;
/// [K, N] weights are read at least this many columns at a time.
inline constexpr int64_t kLeastTransposedColumns = 128;
/// Bounds the sums of a tile of inner products.
inline constexpr int64_t kMostInLanesColumns = 1024;
/// For [K, N] weights, the contiguous bytes that a tile should read for each k: when they are
/// streamed, with up to mr rows, and with up to kNearlyMemoryBoundHeight.
inline constexpr int64_t kStreamedRunBytes = 64 * kKiB;
inline constexpr int64_t kLongRunBytes = 4 * kKiB;
inline constexpr int64_t kShortRunBytes = kKiB;
}  // namespace tiling

/// Blocks of B, and where they come from.
namespace blocking {
/// Less than this is too little to prefetch and to call a kernel for, so a short K takes more
/// columns.
inline constexpr int64_t kLeastBlockBytes = 16 * kKiB;
/// Up to this many rows memory sets the pace, so a dense block has 32 columns and twice the bytes,
/// for longer reads.
inline constexpr int64_t kMostHalfPanelRows = 32;
/// Packing a block takes as long as multiplying it by this many rows.
inline constexpr int64_t kPackingRows = 4;
/// [K, N] weights whose k lie further apart than this evict each other from L1. That matters once
/// a second register tile reads them, beyond this many rows.
inline constexpr int64_t kInPlaceStrideBytes = 256;
inline constexpr int64_t kInPlaceRows = 6;
/// [K, M] activations take a cache line for each k, so they are read in place only up to this K, or
/// up to kFarTransposedWindow if the k lie more than kTransposedStrideBytes apart.
inline constexpr int64_t kTransposedWindow = 256;
inline constexpr int64_t kTransposedStrideBytes = 512;
inline constexpr int64_t kFarTransposedWindow = 64;
/// Rows whose stride is a multiple of this would share a few sets of L1, so they are padded.
inline constexpr int64_t kAliasingStrideBytes = 512;
/// Activations with other strides are copied in pieces that stay in L1.
inline constexpr int64_t kStridedPieceBytes = 16 * kKiB;
/// `pack` prefetches the next panel's rows if they fit L2.
inline constexpr int64_t kPackPrefetchBytes = 512 * kKiB;
}  // namespace blocking

/// Inside the kernels.
namespace kernels {
/// Weights that are expanded together: half of L1 or more, beside the activations that stream by.
inline constexpr int64_t kExpandedBytes = 24 * kKiB;
/// Prefetch distances that cover the latency of memory: for one stream of activations, and for each
/// of a vector's worth of streams of weights.
inline constexpr int64_t kReadAheadBytes = 4 * kKiB;
inline constexpr int64_t kStreamAheadBytes = 512;
/// With AVX2 on Zen 3, two streams of prefetches are up to 10% faster than one, and four are no
/// better. AVX-512 on Zen 5 reaches the speed of memory with one.
constexpr bool prefetches_two_streams(int vector_bytes) { return vector_bytes == 32; }
}  // namespace kernels

/// The order in which `matmul` adds. It must be the same on every machine, so it ignores caches.
namespace summation {
/// With more rows and columns than this, putting K in the lanes loses.
inline constexpr int64_t kFewForLanes = 12;
/// Wider weights come from memory, where the sequential order streams several rows better.
inline constexpr int64_t kCachedColumns = 256;
/// Adding up the lanes costs about as much as a row of this many bytes.
inline constexpr int64_t kShortestInLanesBytes = 256;
/// A tile of inner products is this many times mr high.
inline constexpr int64_t kInLanesHeight = 4;
/// A's window for inner products: in L1 where few columns read it, and otherwise in L2.
inline constexpr int64_t kNarrowWindowBytes = 16 * kKiB;
inline constexpr int64_t kWideWindowBytes = 256 * kKiB;
/// Transposing a product to get few rows repays its strided stores from this K on, and at any K
/// with this few columns.
inline constexpr int64_t kLongK = 512;
inline constexpr int64_t kFewestColumns = 4;
/// It also needs this much K for each column, since the tall operand is then read as weights.
inline constexpr int64_t kDepthPerColumn = 4;
/// A [K, M] operand would need converting, so more columns still gain: this many, or that many
/// where M is at least twice N.
inline constexpr int64_t kTransposedColumns = 32;
inline constexpr int64_t kTallTransposedColumns = 256;
/// An output with no longer side has too few tiles to share, so threads share K.
inline constexpr int64_t kLargestSplitSide = 512;
/// Each part of K is long and large enough to repay adding it up, and their sums stay in L2.
inline constexpr int64_t kShortestPart = 1024;
inline constexpr int64_t kLeastPartWork = 1 << 20;
inline constexpr int64_t kMostSplitSums = 1 << 18;
inline constexpr int64_t kMostParts = 64;
/// Each part is this many times as deep as the output is wide, and reading a row or column of its
/// operands costs as much as this many outputs.
inline constexpr int64_t kDepthPerSide = 4;
inline constexpr int64_t kOutputsPerRow = 16;
/// Transposed weights are split so that each thread streams whole rows of memory.
inline constexpr int64_t kStreamedParts = 8;
/// Weights are streamed up to mr plus this many rows; beyond that, packing them is faster. It is
/// faster sooner where a stream must decode each word again for each few rows.
inline constexpr int64_t kStreamedExtraRows = 2;
inline constexpr int64_t kStreamedDecodingRows = 5;
}  // namespace summation

/// How threads share an MoE layer.
namespace experts {
/// The workspace of all threads together: for the tokens of a batch, and for a group of experts.
inline constexpr int64_t kBatchBytes = 64 * kMiB;
inline constexpr int64_t kChunkBytes = 16 * kMiB;
/// Experts with a side this short have too little work to cover passing values between threads.
inline constexpr int64_t kSmallSide = 512;
/// A thread's own batch reads the weights again, which takes this many rows of each expert to
/// repay, or a few if the layer has so few weights that they stay cached.
inline constexpr int64_t kRowsToRepayWeights = 96;
inline constexpr int64_t kCachedWeights = 2 << 20;
inline constexpr int64_t kRowsToRepayCachedWeights = 4;
/// The multiply-adds that repay a batch's fixed costs.
inline constexpr int64_t kLeastBatchWork = 2 << 20;
/// With fewer tokens, storing each expert's output costs less than a plan for each few columns.
inline constexpr int64_t kFewestTokensByColumns = 8;
/// Each tile of columns reads the inner values again, so it is at least this wide, and the wider of
/// the two where the cache alone would make it narrower.
inline constexpr int64_t kLeastColumns = 128;
inline constexpr int64_t kLeastCachedColumns = 256;
/// The sums of the tokens that are added up together stay in L2.
inline constexpr int64_t kSumsAtOnce = 16 << 10;
}  // namespace experts

/// How attention is cut up.
namespace attending {
/// A tile's queries times its heads. Each tile packs the keys and values again, which this repays.
inline constexpr int64_t kTileRows = 256;
/// Under a causal mask or a window, a tile computes about this many hidden scores for each query.
inline constexpr int64_t kTileQueries = 64;
/// A block's scores stay in L2, and so do its keys and values.
inline constexpr int64_t kBlockScores = 48 << 10;
inline constexpr int64_t kMostBlockKeys = 1024;
}  // namespace attending

}  // namespace cubemm::cpu
