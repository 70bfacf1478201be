// The seam between the typed BlockMmad templates and the few block loops that the library compiles.
#pragma once

#include <memory>

#include "cubemm/ascend/components/block_params.hpp"
#include "cubemm/ascend/tensor/tensor_product.hpp"

namespace cubemm {

/// The basic or the MX block, on the engine of the calling kernel. The constructor sets the flags
/// that start free, and the destructor waits for them. On a vector core it has none, and cannot
/// run.
class TensorBlock {
 public:
  class Backend;

  TensorBlock(const OperandTypes& types, FullLoad full_load);
  ~TensorBlock();

  /// Resets the buffer parity.
  void init(const GemmShape& problem, const BlockParams& params);
  /// Keeps the parity. A dense problem may be no deeper than the one given to `init`.
  void next_problem(const GemmShape& problem);

  /// `shape` is what the caller says of the tile. A dense tile with less K than the problem is a
  /// round of split-K, and its place in A's tensor tells which.
  void run(TensorProduct&& tile, const GemmShape& shape);

 private:
  void check_fits(const TensorProduct& tile) const;

  std::unique_ptr<Backend> backend_;
  FullLoad full_load_;
  BlockTiling tiling_;
  GemmShape problem_;
  int64_t deepest_k_ = 0;  // that of the problem given to `init`
};

}  // namespace cubemm
