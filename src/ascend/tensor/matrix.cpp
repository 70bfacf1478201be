#include "cubemm/ascend/tensor/matrix.hpp"

#include <cstring>
#include <vector>

#include "cubemm/ascend/tensor/scratch_matrix.hpp"

namespace cubemm {

namespace {

/// Spares the copy loops a division for each element.
std::vector<int64_t> offsets_of(const Axis& axis, int64_t base) {
  std::vector<int64_t> offsets(axis.count);
  for (int64_t index = 0; index < axis.count;) {
    int64_t offset = base + axis.offset(index);
    for (const int64_t end = index + axis.even_from(index); index < end; offset += axis.stride) {
      offsets[index++] = offset;
    }
  }
  return offsets;
}

/// Calls `move(to offset, from offset)` for each element.
template <class Move>
void for_each_pair(const Layout& to, const Layout& from, const Move& move) {
  const std::vector<int64_t> to_cols = offsets_of(to.cols, to.base);
  const std::vector<int64_t> from_cols = offsets_of(from.cols, from.base);
  const std::vector<int64_t> to_rows = offsets_of(to.rows, 0);
  const std::vector<int64_t> from_rows = offsets_of(from.rows, 0);
  // In strips, so that a transposing copy finds its source lines still cached.
  constexpr size_t kStrip = 32;
  for (size_t first = 0; first < to_cols.size(); first += kStrip) {
    const size_t end = std::min(first + kStrip, to_cols.size());
    for (size_t row = 0; row < to_rows.size(); ++row) {
      const int64_t to_row = to_rows[row];
      const int64_t from_row = from_rows[row];
      for (size_t col = first; col < end; ++col) {
        move(to_row + to_cols[col], from_row + from_cols[col]);
      }
    }
  }
}

template <class To, class From = To>
void move_elements(const Matrix& to, const Matrix& from) {
  for_each_pair(to.layout, from.layout, [out = to.data, in = from.data](int64_t at, int64_t of) {
    From source;
    std::memcpy(&source, in + of * sizeof(From), sizeof source);
    using Between = std::conditional_t<std::is_same_v<To, From>, To, float>;
    const To value = static_cast<Between>(source);
    std::memcpy(out + at * sizeof(To), &value, sizeof value);
  });
}

void move_nibbles(const Matrix& to, const Matrix& from) {
  for_each_pair(to.layout, from.layout, [out = to.data, in = from.data](int64_t at, int64_t of) {
    const int code = (in[of >> 1] >> (of & 1) * 4) & 0xf;
    const int shift = static_cast<int>(at & 1) * 4;
    out[at >> 1] = (out[at >> 1] & (0xf0 >> shift)) | code << shift;
  });
}

/// Whether rows are runs of whole bytes, but for the last nibble of a 4-bit one.
bool has_byte_runs(const Matrix& matrix) {
  const auto& [rows, cols, base] = matrix.layout;
  if (cols.stride != 1) return false;
  return bit_width(matrix.type) > 4 ||
         (base | cols.first | cols.run | cols.run_stride | rows.stride | rows.run_stride) % 2 == 0;
}

void move_runs(const Matrix& to, const Matrix& from) {
  const std::vector<int64_t> to_rows = offsets_of(to.layout.rows, to.layout.base);
  const std::vector<int64_t> from_rows = offsets_of(from.layout.rows, from.layout.base);
  const int64_t bits = bit_width(to.type);
  for (int64_t col = 0, width = 0; col < to.cols(); col += width) {
    width = std::min(to.layout.cols.even_from(col), from.layout.cols.even_from(col));
    uint8_t* out = to.data + to.byte_of(to.layout.cols.offset(col));
    const uint8_t* in = from.data + from.byte_of(from.layout.cols.offset(col));
    for (size_t row = 0; row < to_rows.size(); ++row) {
      std::memcpy(out + to_rows[row] * bits / 8, in + from_rows[row] * bits / 8, width * bits / 8);
    }
  }
  if (bits == 4 && to.cols() % 2 != 0) {
    const int64_t last = to.cols() - 1;
    move_nibbles(to.slice(0, last, to.rows(), 1), from.slice(0, last, to.rows(), 1));
  }
}

template <class Visit>
void with_float_type(DType type, const Visit& visit) {
  if (type == DType::kFloat16) return visit(Half{});
  if (type == DType::kBFloat16) return visit(BHalf{});
  visit(float{});
}

}  // namespace

void copy_matrix(const Matrix& to, const Matrix& from) {
  if (to.empty()) return;
  if (to.layout.is_column_major()) return copy_matrix(to.transposed(), from.transposed());
  if (has_byte_runs(to) && has_byte_runs(from)) return move_runs(to, from);
  switch (bit_width(to.type)) {
    case 4:
      return move_nibbles(to, from);
    case 8:
      return move_elements<uint8_t>(to, from);
    case 16:
      return move_elements<uint16_t>(to, from);
    default:
      return move_elements<uint32_t>(to, from);
  }
}

void convert_matrix(const Matrix& to, const Matrix& from) {
  if (to.type == from.type) return copy_matrix(to, from);
  with_float_type(to.type, [&]<class To>(To) {
    with_float_type(from.type, [&]<class From>(From) { move_elements<To, From>(to, from); });
  });
}

const Matrix& ScratchMatrix::reshape(DType type, int64_t rows, int64_t cols) {
  const int64_t row_bytes = storage_bytes(type, cols);
  matrix_ = {memory_.reserve(rows * row_bytes), type,
             Layout::row_major(rows, cols, row_bytes * 8 / bit_width(type))};
  return matrix_;
}

const Matrix& ScratchMatrix::assign(const Matrix& source, DType type) {
  convert_matrix(reshape(type, source.rows(), source.cols()), source);
  return matrix_;
}

void ScratchMatrix::round_to_hf32() {
  for (float& value : elements<float>()) value = cubemm::round_to_hf32(value);
}

}  // namespace cubemm
