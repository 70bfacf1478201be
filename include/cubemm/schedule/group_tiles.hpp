// The index arithmetic of grouped scheduling.
#pragma once

#include <algorithm>

#include "cubemm/core/shape.hpp"

namespace cubemm {

/// One group's [m, n] output, cut into tiles. A band is one row of tiles. Tiles are numbered along
/// N first.
template <class Index>
struct GroupTiles {
  Index m = 0;
  Index n = 0;
  Index tile_rows = 1;
  Index tile_cols = 1;

  constexpr Index bands() const { return m > 0 ? (m - 1) / tile_rows + 1 : 0; }
  constexpr Index tiles_per_band() const { return n > 0 ? (n - 1) / tile_cols + 1 : 0; }
  constexpr Index count() const { return bands() * tiles_per_band(); }

  constexpr Region operator[](Index tile) const {
    const Index across = tiles_per_band();
    const Index row = tile / across * tile_rows;
    const Index col = tile % across * tile_cols;
    return {row, col, std::min(tile_rows, m - row), std::min(tile_cols, n - col)};
  }
};

/// The last of the groups that `starts_by` holds for, as it must for the first. An empty group
/// starts where the next one does, so taking the last skips it.
template <class Iterator, class Predicate>
constexpr Iterator last_group_where(Iterator first, Iterator last, Predicate starts_by) {
  return std::partition_point(first, last, starts_by) - 1;
}

}  // namespace cubemm
