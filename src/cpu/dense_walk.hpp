// The order in which a tile's dense weights are fetched, packed and multiplied.
#pragma once

#include "cpu/walk.hpp"

namespace cubemm::cpu {

/// Weights are covered in stretches that fit the cache and are long runs of memory. Each is fetched
/// during the one before, and serves all of the rows.
class DenseWalk {
 public:
  DenseWalk(const KernelChoice& choice, SumOrder order, const Operand& weights, int64_t rows,
            Window window, const Activations& a, const PackedScratch& scratch);

  /// Adds the window's products to the totals.
  void multiply(const WalkJob& job, PackedScratch& scratch) const;

  /// The memory of the stretch that starts at this column and k.
  PrefetchRange stretch_at(const Operand& weights, int64_t col, int64_t k) const {
    return memory_under(weights, col, columns_, {k, depth_});
  }

 private:
  void multiply_in_place(const WalkJob& job, const Stretch& stretch) const;
  Panel panel_for(const Operand& weights, const Stretch& stretch, PackedScratch& scratch,
                  PrefetchRange& ahead) const;

  const KernelChoice& choice_;
  void (*in_place_)(const InPlaceJob&) = nullptr;
  int64_t rows_;
  Window window_;
  // A stretch's extent.
  int64_t columns_ = kPanelWidth;
  int64_t depth_ = 0;
};

/// Whether these weights are better multiplied where they lie than packed.
bool streams(const KernelChoice& choice, const Operand& weights, int64_t rows);

/// Whether these weights, unpacked, are so few that one stretch covers them.
bool packs_whole(const Operand& weights, int64_t rows);

}  // namespace cubemm::cpu
