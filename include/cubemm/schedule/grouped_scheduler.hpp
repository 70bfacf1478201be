// One tile index over all groups. Pure index arithmetic.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "cubemm/core/error.hpp"
#include "cubemm/core/shape.hpp"
#include "cubemm/schedule/group_tiles.hpp"
#include "cubemm/schedule/tiles.hpp"

namespace cubemm {

/// Tiles run group by group, and along N first, so neighbours share their rows of A.
class BlockSchedulerGroupedMatmul {
 public:
  struct Params {
    int64_t mL1 = 0;
    int64_t nL1 = 0;
    /// A tile with fewer rows than this costs no less: it waits for its weights.
    int64_t memoryBoundRows = 1;
  };

  struct Tile {
    int64_t group;
    int64_t mOffset;
    int64_t nOffset;
    GemmShape shape;
  };

  void Reserve(size_t groups) { groups_.reserve(groups); }

  /// Appends a group, which may be empty and may have a tile shape of its own.
  void AddGroup(const GemmShape& shape, const Params& params) {
    if (params.mL1 <= 0 || params.nL1 <= 0) {
      fail("the L1 tile is ", params.mL1, " x ", params.nL1, "; expected positive sizes");
    }
    const GroupTiles<int64_t> tiles{shape.m, shape.n, params.mL1, params.nL1};
    const auto band_cost = [&](int64_t rows) {
      if (rows == 0) return 0.0;
      return static_cast<double>(std::max(rows, params.memoryBoundRows)) *
             static_cast<double>(shape.n) * static_cast<double>(shape.k + kStoreCost);
    };
    const int64_t full_bands = shape.m / params.mL1;
    const Group& group =
        groups_.emplace_back(Group{tiles, shape.k, tile_count_, cost_, band_cost(params.mL1),
                                   band_cost(shape.m % params.mL1)});
    tile_count_ += tiles.count();
    cost_ += static_cast<double>(full_bands) * group.full_band_cost + group.last_band_cost;
  }

  int64_t GetTileNum() const { return tile_count_; }

  /// The blocks that have work.
  int64_t GetBlockNum(int64_t blockNum) const { return std::min(tile_count_, blockNum); }

  Tile GetTile(int64_t tileIdx) const {
    const auto group = last_group_where(groups_.begin(), groups_.end(),
                                        [&](const Group& g) { return g.first_tile <= tileIdx; });
    const Region region = group->tiles[tileIdx - group->first_tile];
    return {group - groups_.begin(), region.row, region.col, {region.rows, region.cols, group->k}};
  }

  TilePlace locate(int64_t tileIdx) const {
    const Tile tile = GetTile(tileIdx);
    return {tile.group, {tile.mOffset, tile.nOffset, tile.shape.m, tile.shape.n}};
  }

  /// A block's consecutive tiles. The blocks' ranges cover every tile once and cost about the same.
  TileRange GetTileRange(int64_t blockIdx, int64_t blockNum) const {
    return {first_tile_of(blockIdx, blockNum), first_tile_of(blockIdx + 1, blockNum)};
  }

 private:
  /// Storing an output costs about as much as this many multiply-adds.
  static constexpr int64_t kStoreCost = 32;

  struct Group {
    GroupTiles<int64_t> tiles;
    int64_t k;
    int64_t first_tile;
    double cost_before;
    double full_band_cost;
    double last_band_cost;
  };

  int64_t first_tile_of(int64_t block, int64_t blocks) const {
    if (block == 0) return 0;
    if (block == blocks || tile_count_ == 0) return tile_count_;
    const double target = cost_ * static_cast<double>(block) / static_cast<double>(blocks);
    const auto group = last_group_where(groups_.begin(), groups_.end(),
                                        [&](const Group& g) { return g.cost_before <= target; });
    const double into_group = target - group->cost_before;
    const int64_t full_bands = group->tiles.m / group->tiles.tile_rows;
    const double past_full = into_group - static_cast<double>(full_bands) * group->full_band_cost;
    const double bands = past_full > 0 && group->last_band_cost > 0
                             ? static_cast<double>(full_bands) + past_full / group->last_band_cost
                             : into_group / group->full_band_cost;
    return group->first_tile +
           std::llround(bands * static_cast<double>(group->tiles.tiles_per_band()));
  }

  std::vector<Group> groups_;
  int64_t tile_count_ = 0;
  double cost_ = 0;
};

}  // namespace cubemm
