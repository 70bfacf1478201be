#pragma once

#include <cstdint>
#include <span>

namespace cubemm {

struct GemmShape {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
};

/// Consecutive indices along one axis.
struct Span {
  int64_t first = 0;
  int64_t length = 0;

  constexpr int64_t end() const { return first + length; }
  bool operator==(const Span&) const = default;
};

/// A span of K.
using Window = Span;

/// Rows and columns of a matrix.
struct Region {
  int64_t row = 0;
  int64_t col = 0;
  int64_t rows = 0;
  int64_t cols = 0;

  constexpr bool empty() const { return rows <= 0 || cols <= 0; }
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
