// Scheduler + block: what one core does in an MX grouped matmul.
#pragma once

#include <span>

#include "cubemm/block/block_mmad_mx.hpp"
#include "cubemm/schedule/grouped_scheduler.hpp"
#include "cubemm/schedule/tile_queue.hpp"

namespace cubemm {

struct GroupTiling {
  BlockSchedulerGroupedMatmul::Params scheduler;
  MxMmadParams block;
};

class GroupedMxKernel {
 public:
  /// One tiling for each group. Both spans must outlive the kernel.
  GroupedMxKernel(std::span<const Product> groups, std::span<const GroupTiling> tilings)
      : groups_(groups), tilings_(tilings) {
    scheduler_.Reserve(groups.size());
    for (size_t group = 0; group < groups.size(); ++group) {
      scheduler_.AddGroup(shape_of(groups[group]), tilings[group].scheduler);
    }
  }

  const BlockSchedulerGroupedMatmul& scheduler() const { return scheduler_; }

  /// Computes the tiles that `queue` gives to this block.
  template <FullLoad kFullLoad, Engine E>
  void run(E& engine, TileQueue& queue, int block_index) const {
    BlockMmadMx<E> block(engine, kFullLoad);
    int64_t group = -1;
    while (const auto claimed = queue.claim(block_index)) {
      const auto tile = scheduler_.GetTile(claimed->begin);
      const GemmShape shape = shape_of(groups_[tile.group]);
      if (group < 0) {
        block.Init(shape, tilings_[tile.group].block);
      } else if (group != tile.group) {
        block.UpdateParamsForNextProblem(shape, tilings_[tile.group].block);
      }
      group = tile.group;
      if (claimed->begin + 1 < claimed->end) {
        engine.look_ahead(slice(scheduler_.GetTile(claimed->begin + 1)));
      }
      block(slice(tile));
    }
  }

 private:
  static GemmShape shape_of(const Product& group) { return {group.m(), group.n(), group.k()}; }

  Product slice(const BlockSchedulerGroupedMatmul::Tile& tile) const {
    return groups_[tile.group].slice(tile.mOffset, tile.nOffset, tile.shape.m, tile.shape.n);
  }

  std::span<const Product> groups_;
  std::span<const GroupTiling> tilings_;
  BlockSchedulerGroupedMatmul scheduler_;
};

}  // namespace cubemm
