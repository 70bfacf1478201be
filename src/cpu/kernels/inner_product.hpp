// Dense products with K in the lanes. Weights are read in place, which suits very few rows.
#pragma once

#include "cpu/kernels/copy_in.hpp"
#include "cpu/kernels/prefetch.hpp"

namespace cubemm::cpu {
namespace {

inline constexpr int kInnerColumns = 4;
inline constexpr int kInnerRows = kSumRegisters >= 16 ? 4 : 2;

template <class Dot, DType kType, int kRows>
[[gnu::noinline]] void inner_tile(const AsStoredJob& job, int64_t first_row, int64_t first_col,
                                  Prefetcher& shared_ahead) {
  using Sum = typename Dot::Sum;
  constexpr int64_t kStep = kSourceBytes<Dot, kType>;
  Prefetcher ahead = shared_ahead;
  const int64_t a_stride = job.a.row_stride;
  const uint8_t* a = job.a.data + first_row * a_stride;
  const uint8_t* columns[kInnerColumns];
  CUBEMM_UNROLL
  for (int col = 0; col < kInnerColumns; ++col) {
    columns[col] = job.b.data + min(first_col + col, job.b.rows - 1) * job.b.row_stride;
  }

  Sum sums[kRows][kInnerColumns]{};
  const auto add = [&](auto vector_at) CUBEMM_LAMBDA {
    U32 weights[kInnerColumns];
    CUBEMM_UNROLL
    for (int col = 0; col < kInnerColumns; ++col) {
      weights[col] = vector_at(columns[col]) ^ Dot::kWeightFlip;
    }
    CUBEMM_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const U32 x = load<U32>(a + row * a_stride);
      CUBEMM_UNROLL
      for (int col = 0; col < kInnerColumns; ++col) Dot::add(sums[row][col], weights[col], x);
    }
  };
  const int64_t bytes = storage_bytes(kType, job.b.cols);
  int64_t byte = 0;
  for (; byte + kStep <= bytes; byte += kStep, a += kVectorBytes) {
    ahead.step();
    add([&](const uint8_t* column) { return Dot::template widen<kType>(column + byte); });
  }
  if (byte < bytes) {
    add([&](const uint8_t* column) {
      return widen_first<Dot, kType>(column + byte, bytes - byte);
    });
  }

  const auto fold = [](Sum x, Sum y) {
    return shuffle<Zip<kLanes, 0>>(x, y) + shuffle<Zip<kLanes, 1>>(x, y);
  };
  CUBEMM_UNROLL
  for (int row = 0; row < kRows; ++row) {
    const auto& [first, second, third, fourth] = sums[row];
    Sum four = reduce<kInnerColumns>(fold(fold(first, third), fold(second, fourth)),
                                     [](Sum x, Sum y) { return x + y; });
    float* totals = job.totals + (first_row + row) * job.totals_stride + first_col;
    if constexpr (Dot::kWeightFlip != 0) four += as<uint32_t>(job.row_offsets[first_row + row]);
    if (job.accumulate) four += as<Sum>(load_first(totals, kInnerColumns * sizeof(float)));
    std::memcpy(totals, &four, kInnerColumns * sizeof(float));
  }
  shared_ahead = ahead;
}

template <class Dot, DType kType>
void inner_products(const AsStoredJob& job) {
  const int64_t tiles = ceil_div(job.b.rows, kInnerColumns) * ceil_div(job.rows, kInnerRows);
  Prefetcher ahead(job.ahead,
                   tiles * (storage_bytes(kType, job.b.cols) / kSourceBytes<Dot, kType>));
  for (int64_t col = 0; col < job.b.rows; col += kInnerColumns) {
    for (int64_t row = 0; row < job.rows; row += kInnerRows) {
      for_each_index<kInnerRows>([&]<int kIndex>() {
        if (min<int64_t>(job.rows - row, kInnerRows) == kIndex + 1) {
          inner_tile<Dot, kType, kIndex + 1>(job, row, col, ahead);
        }
      });
    }
  }
}

}  // namespace
}  // namespace cubemm::cpu
