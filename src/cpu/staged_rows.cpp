#include "cpu/staged_rows.hpp"

#include <algorithm>

#include "cpu/rows.hpp"

namespace cubemm::cpu {

void StagedRows::stage(const Route& route, SumOrder order, const Operand& a, Window window) {
  const int64_t items = a.elements.group_stride == 0 ? 1 : a.groups();
  const int64_t block_bytes = route.family->block_bytes;
  const int64_t row_bytes = route.row_bytes(window.length);
  const int64_t bytes = a.rows() * row_bytes;
  uint8_t* memory = memory_.reserve(items * bytes);
  first_ = order == SumOrder::kInLanes ? LaidOut{memory, row_bytes, block_bytes}
                                       : LaidOut{memory, block_bytes, a.rows() * block_bytes};
  item_bytes_ = items == 1 ? 0 : bytes;
  item_offsets_ = items == 1 || !route.has_integer_totals() ? 0 : a.rows();
  if (window.first == 0) {
    range_ = {};
    if (!route.is_dense()) row_ranges_.assign(a.rows(), {});
    if (route.has_integer_totals()) row_offsets_.assign(items * a.rows(), 0);
  }

  const bool is_direct = is_mx(a.type()) || a.elements.col_stride == a.elements.unit_bytes();
  Operand rows = a;
  for (int64_t index = 0; index < items; ++index, rows.elements.data += a.elements.group_stride) {
    int32_t* offsets = row_offsets_.data() + index * item_offsets_;
    if (is_direct) {
      lay_out(route, rows, window, item(index), offsets);
    } else {
      gather_and_lay_out(route, rows, window, item(index), offsets);
    }
  }
}

void StagedRows::lay_out(const Route& route, const Operand& rows, Window window, LaidOut to,
                         int32_t* offsets) {
  const auto& [kernels, family, pairing] = route;
  if (route.is_dense()) {
    return family->copy_in[static_cast<size_t>(rows.type())](
        {rows, window.first, window.length, to, offsets});
  }
  RowChunk chunk;
  for (int64_t row = 0; row < rows.rows(); ++row) {
    for (int64_t k = 0; k < window.length; k += RowChunk::kLength) {
      read_activations(*kernels, pairing, rows, row, window.first + k,
                       std::min<int64_t>(RowChunk::kLength, window.length - k), chunk);
      uint8_t* blocks = to.data + k / kMxBlock * to.block_stride + row * to.row_stride;
      row_ranges_[row].include(family->lay_out(pairing, chunk, blocks, to.block_stride));
    }
    range_.include(row_ranges_[row]);
  }
}

void StagedRows::gather_and_lay_out(const Route& route, const Operand& rows, Window window,
                                    LaidOut to, int32_t* offsets) {
  constexpr int64_t kPieceBytes = 16 << 10;
  constexpr int64_t kShortest = 64;  // a whole number of blocks in every family
  const int64_t unit = rows.elements.unit_bytes();
  const int64_t length = kShortest * ceil_div(kPieceBytes, rows.rows() * unit * kShortest);
  uint8_t* memory = gathered_.reserve(rows.rows() * length * unit);
  for (int64_t k = 0; k < window.length; k += length) {
    const View piece =
        view(memory, rows.type(), 1, rows.rows(), std::min(length, window.length - k));
    const int64_t run = rows.row_index == nullptr ? rows.rows() : 1;
    for (int64_t row = 0; row < rows.rows(); row += run) {
      route.rows->copy(rows.elements.slice(rows.stored_row(row), window.first + k, run, piece.cols),
                       piece.slice_rows(row, run));
    }
    lay_out(route, piece, {0, piece.cols}, to, offsets);
    to.data += route.blocks(length) * to.block_stride;
  }
}

}  // namespace cubemm::cpu
