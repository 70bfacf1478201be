// The order in which a tile's weights are fetched, packed and multiplied, where the kernels take K
// in blocks: MX weights, and dense ones that meet activations with a scale for each block.
#pragma once

#include "cpu/walk.hpp"

namespace cubemm::cpu {

/// Weights are covered in stretches that are long and contiguous in memory, and each is fetched
/// during the one before. An unpacked stretch is packed one cache-sized run at a time.
class MxWalk {
 public:
  /// For `rows` of activations, and weights laid out like `weights`.
  MxWalk(const KernelChoice& choice, const Operand& weights, int64_t rows, Window window);

  /// Adds the window's products to the totals.
  void multiply(const WalkJob& job, PackedScratch& scratch) const;

  /// The memory of the stretch that starts at this column and k.
  PrefetchRange stretch_at(const Operand& weights, int64_t col, int64_t k) const {
    return memory_under(weights, col, width_, {k, depth_});
  }

 private:
  void multiply_run(const WalkJob& job, const Stretch& run, const Panel& panel) const;
  void multiply_packed(const WalkJob& job, const Stretch& stretch) const;
  void multiply_unpacked(const WalkJob& job, const Stretch& stretch, Buffer& scratch) const;

  const KernelChoice& choice_;
  int64_t rows_;
  Window window_;
  int64_t width_;
  // The K of a stretch and of a run.
  int64_t depth_ = 0;
  int64_t run_ = 0;
};

}  // namespace cubemm::cpu
