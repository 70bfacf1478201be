#pragma once

#include <algorithm>
#include <cstdint>

#include "cubemm/core/error.hpp"
#include "cubemm/core/math.hpp"
#include "cubemm/core/shape.hpp"

namespace cubemm {

/// M or N cut into L1 tiles: normal ones, then `tail_count` tails that share what is left.
class TileAxis {
 public:
  /// `name` is 'm' or 'n'. Every tail but the last is `tail_main` long.
  TileAxis(char name, int64_t extent, int64_t tile, int64_t tail_count, int64_t tail_main)
      : extent_(extent), tile_(tile) {
    if (extent < 0) fail(name, " is ", extent, "; expected 0 or more");
    if (tile <= 0) fail(name, "L1 is ", tile, "; expected a positive size");
    count_ = ceil_div(extent, tile);
    if (count_ == 0) return;
    const int64_t tails = std::max<int64_t>(tail_count, 1);
    if (tails > count_) {
      fail(name, "BaseTailSplitCnt is ", tails, "; expected at most ", count_, ", the tiles along ",
           name);
    }
    normal_count_ = count_ - tails;
    const int64_t rest = extent - normal_count_ * tile;
    tail_main_ = tails > 1 ? tail_main : rest;
    const int64_t last = rest - (tails - 1) * std::min(tail_main_, tile);
    if (tail_main_ < 1 || tail_main_ > tile || last < 1 || last > tile) {
      fail(name, "TailMain is ", tail_main, "; expected ", ceil_div(rest - tile, tails - 1), " to ",
           tile, ", so that ", tails, " tails of at most ", name, "L1 cover the last ", rest);
    }
  }

  int64_t count() const { return count_; }
  int64_t normal_count() const { return normal_count_; }
  int64_t tail_main() const { return tail_main_; }

  Span operator[](int64_t index) const {
    if (index < normal_count_) return {index * tile_, tile_};
    const int64_t first = normal_count_ * tile_ + (index - normal_count_) * tail_main_;
    return {first, index + 1 < count_ ? tail_main_ : extent_ - first};
  }

 private:
  int64_t extent_;
  int64_t tile_;
  int64_t count_ = 0;
  int64_t normal_count_ = 0;
  int64_t tail_main_ = 0;
};

}  // namespace cubemm
