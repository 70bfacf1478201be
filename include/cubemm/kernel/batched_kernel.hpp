// Scheduler + block: what one core does in a dense, batched matmul.
#pragma once

#include <span>

#include "cubemm/block/block_mmad_basic.hpp"
#include "cubemm/schedule/basic_scheduler.hpp"
#include "cubemm/schedule/tile_queue.hpp"

namespace cubemm {

struct BatchedTiling {
  BasicSchedulerParams scheduler;
  BasicMmadParams block;
  FullLoad full_load = FullLoad::kNone;
  /// Products in one tile. Small ones would otherwise cost less than handing them out.
  int64_t stack_height = 1;
  /// Tells the engine of each next tile, which only costs time if the operands are in cache.
  bool looks_ahead = true;
};

class BatchedKernel {
 public:
  /// `batch` is a stack of products, repeated along `outer`. All three must outlive the kernel.
  BatchedKernel(const Product& batch, std::span<const BatchAxis> outer, const BatchedTiling& tiling)
      : batch_(batch),
        outer_(outer),
        tiling_(tiling),
        stacks_(count_stacks(batch.c.groups, tiling.stack_height)),
        scheduler_({batch.m(), batch.n(), batch.k(), stacks_ * count_of(outer)}, 0, 1,
                   tiling.scheduler) {}

  const BlockSchedulerMatmulBasic<>& scheduler() const { return scheduler_; }

  /// Computes the tiles that `queue` gives to this block.
  template <Engine E>
  void run(E& engine, TileQueue& queue, int block_index) const {
    BlockMmadBasic<E> block(engine, tiling_.full_load);
    block.Init(batch_.k(), tiling_.block);
    while (const auto claimed = queue.claim(block_index)) {
      if (tiling_.looks_ahead && claimed->begin + 1 < claimed->end) {
        engine.look_ahead(slice(claimed->begin + 1));
      }
      block(slice(claimed->begin));
    }
  }

 private:
  static int64_t count_stacks(int64_t products, int64_t height) {
    if (height <= 0) fail("stack_height is ", height, "; expected 1 or more");
    return ceil_div(products, height);
  }

  Product slice(int64_t tile_index) const {
    const auto tile = scheduler_.GetTile(tile_index);
    Product part = batch_.slice(tile.mOffset, tile.nOffset, tile.shape.m, tile.shape.n);
    const int64_t first = tile.batch % stacks_ * tiling_.stack_height;
    const int64_t count = std::min(tiling_.stack_height, batch_.c.groups - first);
    part.a.elements.groups = part.b.elements.groups = part.c.groups = count;
    const auto advance = [&](const BatchAxis& axis, int64_t steps) {
      part.a.elements.data += steps * axis.a_stride;
      part.b.elements.data += steps * axis.b_stride;
      part.c.data += steps * axis.c_stride;
    };
    advance(
        {count, part.a.elements.group_stride, part.b.elements.group_stride, part.c.group_stride},
        first);
    int64_t index = tile.batch / stacks_;
    for (const BatchAxis& axis : outer_) {
      advance(axis, index % axis.count);
      index /= axis.count;
    }
    return part;
  }

  const Product& batch_;
  std::span<const BatchAxis> outer_;
  const BatchedTiling& tiling_;
  int64_t stacks_;
  BlockSchedulerMatmulBasic<> scheduler_;
};

}  // namespace cubemm
