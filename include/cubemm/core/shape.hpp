#pragma once

#include <cstdint>
#include <span>

namespace cubemm {

struct GemmShape {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
};

/// An axis of a batch of products, with each operand's stride along it in bytes. 0 broadcasts.
struct BatchAxis {
  int64_t count = 1;
  int64_t a_stride = 0;
  int64_t b_stride = 0;
  int64_t c_stride = 0;
};

inline int64_t count_of(std::span<const BatchAxis> axes) {
  int64_t count = 1;
  for (const BatchAxis& axis : axes) count *= axis.count;
  return count;
}

}  // namespace cubemm
