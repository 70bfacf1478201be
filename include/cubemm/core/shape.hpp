#pragma once

#include <cstdint>

namespace cubemm {

struct GemmShape {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
};

}  // namespace cubemm
