#include "cpu/engine/activations.hpp"

#include <algorithm>
#include <utility>

#include "cpu/walk.hpp"

namespace cubemm::cpu {

bool stays_in_place(const KernelChoice& choice, RowAccess access, const Operand& a, Window window) {
  if (access == RowAccess::kPadded || !choice.is_dense() || a.row_index != nullptr ||
      a.type() != choice.kernel->native ||
      window.length * bit_width(choice.formats.weights) % 32 != 0) {
    return false;
  }
  if (has_contiguous_rows(a)) return true;
  // With each k in a cache line of its own, only so many stay in L1, and fewer if they are far
  // apart.
  return access == RowAccess::kStrided && a.type() == DType::kFloat32 &&
         window.length <= (std::abs(a.elements.col_stride) <= 512 ? 256 : 64);
}

void ActivationStager::reset(const KernelChoice& choice, int64_t rows) {
  if (!choice.is_dense()) bounds_.assign(rows, kNoBound);
}

bool ActivationStager::stage(const KernelChoice& choice, RowAccess access, const Operand& a,
                             Window window) {
  constexpr int64_t kWordBytes = 4;
  const ConstView& elements = a.elements;
  if (stays_in_place(choice, access, a, window)) {
    activations_ = {elements.at(0, window.first), elements.row_stride,
                    kWordBytes / elements.unit_bytes() * elements.col_stride,
                    elements.group_stride};
    return true;
  }

  Operand rows = a;
  if (elements.group_stride == 0) rows.elements.groups = 1;
  const int64_t block_bytes = choice.kernel->block_bytes;
  const bool is_by_block = choice.is_by_block();
  // Strides of a large power of two would put a tile's rows in one cache set.
  const int64_t row_bytes = choice.row_bytes(window.length) +
                            (choice.row_bytes(window.length) % 512 == 0 ? kCacheLine : 0);
  uint8_t* memory = memory_.reserve(rows.groups() * a.rows() * row_bytes);
  const ActivationBlocks to = is_by_block
                                  ? ActivationBlocks{memory, block_bytes, a.rows() * block_bytes}
                                  : ActivationBlocks{memory, row_bytes, block_bytes};
  activations_ = {memory, to.row_stride, is_by_block ? to.block_stride : kWordBytes,
                  rows.groups() == 1 ? 0 : a.rows() * row_bytes};
  if (choice.has_integer_totals()) row_offsets_.assign(rows.groups() * a.rows(), 0);
  if (choice.has_scaled_source() || has_contiguous_rows(a)) {
    lay_out(choice, rows, window, to);
  } else {
    gather_and_lay_out(choice, rows, window, to);
  }
  return !std::exchange(missed_a_lowering_, false);
}

void ActivationStager::lay_out(const KernelChoice& choice, const Operand& rows, Window window,
                               ActivationBlocks to) {
  if (choice.is_dense()) {
    return choice.kernel->copy_in[static_cast<size_t>(rows.type())](
        {rows, window.first, window.length, to, row_offsets_.data()});
  }
  Operand source = rows;
  source.elements = rows.elements.slice(0, window.first, rows.rows(), window.length);
  source.scales =
      rows.scales.slice(0, window.first / kMxBlock, rows.rows(), block_count(window.length));
  RowChunk chunk;
  for_each_chunk({0, 0, rows.rows(), window.length}, [&](Region part) {
    read_activations(*choice.rows, choice.formats, source, part, chunk);
    update_bounds(choice, part.row, chunk);
    const int64_t offset = part.row * to.row_stride + part.col / kMxBlock * to.block_stride;
    choice.kernel->lay_out(choice.formats, chunk,
                           {to.data + offset, to.row_stride, to.block_stride});
  });
}

/// Also lowers the chunk's huge rows.
void ActivationStager::update_bounds(const KernelChoice& choice, int64_t first_row,
                                     RowChunk& chunk) {
  int16_t found[RowChunk::kBlocks];
  choice.rows->find_bounds(chunk, found);
  for (int row = 0; row < chunk.rows; ++row) {
    int16_t& bound = bounds_[first_row + row];
    const bool has_unlowered_part = bound != kNoBound && !choice.lowers(bound);
    bound = std::max(bound, found[row]);
    if (!choice.lowers(bound)) continue;
    choice.rows->lower(chunk, row);
    missed_a_lowering_ |= has_unlowered_part;
  }
}

void ActivationStager::gather_and_lay_out(const KernelChoice& choice, const Operand& rows,
                                          Window window, ActivationBlocks to) {
  constexpr int64_t kPieceBytes = 16 << 10;
  constexpr int64_t kShortest = 64;  // a whole number of blocks in every kernel
  const int64_t count = rows.groups() * rows.rows();
  const int64_t unit = rows.elements.unit_bytes();
  const int64_t length = kShortest * ceil_div(kPieceBytes, count * unit * kShortest);
  uint8_t* memory = gathered_.reserve(count * length * unit);
  for (int64_t k = 0; k < window.length; k += length) {
    View piece =
        view(memory, rows.type(), rows.groups(), rows.rows(), std::min(length, window.length - k));
    const bool is_final = choice.is_dense() && rows.type() == choice.kernel->native &&
                          piece.cols % choice.kernel->block_length == 0;
    if (is_final) {
      piece.data = to.data;
      piece.row_stride = to.row_stride;
      piece.group_stride = rows.rows() * to.row_stride;
    }
    const int64_t run = rows.row_index == nullptr ? rows.rows() : 1;
    for (int64_t row = 0; row < rows.rows(); row += run) {
      choice.rows->copy(
          rows.elements.slice(rows.stored_row(row), window.first + k, run, piece.cols),
          piece.slice_rows(row, run));
    }
    if (!is_final) lay_out(choice, piece, {0, piece.cols}, to);
    to.data += choice.blocks(length) * to.block_stride;
  }
}

}  // namespace cubemm::cpu
