// A plan: a call's decisions, made before any thread starts. They suit a full-sized tile, and the
// engine adapts them only to the edges of a matrix.
#pragma once

#include <iosfwd>
#include <vector>

#include "cpu/plan/kernel_choice.hpp"
#include "cpu/tuning.hpp"
#include "cubemm/tile/tiling.hpp"

namespace cubemm::cpu {

/// K windows are a whole number of blocks in every kernel.
inline constexpr int64_t kWindowUnit = 2 * kScaleBlock;

/// What a worker takes at once.
struct TileShape {
  int64_t mc = 0;        // rows
  int64_t columns = 0;   // rows of the weights
  int64_t a_window = 0;  // the K of A that is converted at once
  FullLoad full_load = FullLoad::kNone;
  int64_t stack_height = 1;  // products of a dense batch

  bool operator==(const TileShape&) const = default;
};

/// Where the kernel reads a block of B.
enum class WeightSource : uint8_t {
  kNone,           // K is 0
  kPacked,         // in the caller's packed weights
  kPackEachBlock,  // in the workspace, where it is packed first
  kInPlace,        // [K, N] float32 weights already have the packed layout
  kStreamed,       // as stored, by a kernel for very few rows
  kInnerProducts,  // as stored, with K in the lanes
};

/// Where each part of a worker's workspace starts, in bytes.
struct WorkspaceLayout {
  int64_t a = 0;
  int64_t contiguous_a = 0;
  int64_t row_bounds = 0;
  int64_t row_offsets = 0;
  int64_t b = 0;
  int64_t sums = 0;
  int64_t column_scales = 0;
  int64_t bias = 0;
  int64_t up_bias = 0;
  int64_t bytes = 0;  // of them all

  bool operator==(const WorkspaceLayout&) const = default;
};

/// For every tile of one product.
struct ProductPlan {
  KernelChoice choice{};
  TileShape tile;

  bool reads_a_in_place = false;
  /// The K of the pieces in which A is first copied to contiguous rows, if it has none.
  int64_t strided_piece_k = 0;

  WeightSource b_source = WeightSource::kNone;
  int64_t nc = 0;
  int64_t kc = 0;
  /// Whether the next nc rows of B are prefetched with all of A's window, and not just kc of it.
  bool prefetches_whole_rows = false;
  /// Packing issues this part of the prefetches, and multiplying the rest.
  double packing_share = 0;
  int64_t most_prefetched_a = 0;
  /// Tiles with more rows decode each block once into L1, and not again in each register tile.
  int64_t most_decoding_rows = INT64_MAX;
  /// Whether the up rows follow the gate rows, so that the two are multiplied as one matrix.
  bool merges_up = false;

  /// Whether the sums need no epilogue, so that the kernel stores them in the output.
  bool stores_directly = false;
  // A row of sums, in elements. Up's sums follow the gate's.
  int64_t sums_per_matrix = 0;
  int64_t sums_stride = 0;

  WorkspaceLayout workspace;

  BlockTiling block_tiling() const;
  /// Of one converted row of A.
  int64_t a_row_bytes(int64_t k) const {
    return choice.row_bytes(k) +
           (choice.row_bytes(k) % blocking::kAliasingStrideBytes == 0 ? kCacheLine : 0);
  }

  bool operator==(const ProductPlan&) const = default;
};

/// For groups that each have their own shape and types.
struct GroupedPlan {
  std::vector<ProductPlan> products;
  int workers = 1;
  int64_t workspace_bytes = 0;  // for each worker
};

/// For a batch of dense products of one shape.
struct BatchPlan {
  ProductPlan product;
  int workers = 1;
  /// Prefetching for the next tile only costs time if the operands are in cache.
  bool looks_ahead = true;
};

std::ostream& operator<<(std::ostream& out, const ProductPlan& plan);
std::ostream& operator<<(std::ostream& out, const GroupedPlan& plan);

}  // namespace cubemm::cpu
