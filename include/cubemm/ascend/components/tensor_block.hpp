// The seam between the typed BlockMmad templates and the few block loops that the library compiles.
#pragma once

#include <memory>
#include <variant>

#include "cubemm/ascend/tensor/tensor_product.hpp"
#include "cubemm/block/block_mmad_basic.hpp"
#include "cubemm/block/block_mmad_mx.hpp"

namespace cubemm {

/// The first for dense types, the second for MX types.
using BlockParams = std::variant<BasicMmadParams, MxMmadParams>;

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
  std::unique_ptr<Backend> backend_;
  GemmShape problem_;
  bool has_bias_ = false;
};

}  // namespace cubemm
