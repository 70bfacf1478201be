// How every scheduler names its tiles.
#pragma once

#include <cstdint>

#include "cubemm/core/shape.hpp"

namespace cubemm {

/// Consecutive tile indices.
struct TileRange {
  int64_t begin = 0;
  int64_t end = 0;
};

/// Where a tile lies.
struct TilePlace {
  int64_t problem = 0;  // the group, or the batch entry
  Region region;        // of its output; it may be empty
};

}  // namespace cubemm
