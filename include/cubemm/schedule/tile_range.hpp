#pragma once

#include <cstdint>

namespace cubemm {

/// Consecutive tile indices, as every scheduler shares them out.
struct TileRange {
  int64_t begin = 0;
  int64_t end = 0;
};

}  // namespace cubemm
