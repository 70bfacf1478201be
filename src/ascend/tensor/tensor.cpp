#include "cubemm/ascend/tensor/tensor.hpp"

#include "cubemm/core/limits.hpp"

namespace cubemm {

namespace {

int64_t in_whole_bytes(DType type, int64_t count) {
  return bit_width(type) == 4 ? round_up(count, 2) : count;
}

}  // namespace

Layout Pattern::layout(DType type, int64_t rows, int64_t cols, int64_t leading) const {
  check_size("a tensor", 1, rows, cols);
  if (transposed) return Pattern{storage}.layout(type, cols, rows, leading).transposed();
  if (leading != 0 && storage != Storage::kStrided) {
    fail("the leading stride is ", leading, "; expected none, as the layout is not ND or DN");
  }
  if (storage == Storage::kFractal) return Layout::zn(rows, cols, fractal_width(type));
  if (storage == Storage::kPaired) return {{rows, 2}, {cols, 1, 2, 2 * rows}};
  if (leading == 0) return Layout::row_major(rows, cols, in_whole_bytes(type, cols));
  if (leading < cols) fail("the leading stride is ", leading, "; expected at least ", cols);
  check_size("a tensor with its leading stride", 1, rows, leading);
  return Layout::row_major(rows, cols, leading);
}

int64_t Pattern::size(DType type, int64_t rows, int64_t cols) const {
  if (transposed) std::swap(rows, cols);
  if (storage == Storage::kStrided) return rows * in_whole_bytes(type, cols);
  if (storage == Storage::kPaired) return rows * round_up(cols, 2);
  return round_up(rows, kFractalRows) * round_up(cols, fractal_width(type));
}

Layout with_sliced_rows(Layout layout, int64_t slice_m, int64_t source_stride) {
  if (slice_m <= 0) fail("sliceM is ", slice_m, "; expected a positive size");
  if (source_stride < slice_m) {
    fail("srcNdStride is ", source_stride, "; expected at least sliceM (", slice_m, ")");
  }
  check_size("a sliced tensor's source", ceil_div(layout.rows.count, slice_m), source_stride,
             layout.rows.stride);
  layout.rows.run = slice_m;
  layout.rows.run_stride = source_stride * layout.rows.stride;
  return layout;
}

}  // namespace cubemm
