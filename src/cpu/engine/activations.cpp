#include "cpu/engine/activations.hpp"

#include <algorithm>
#include <utility>

#include "cpu/rows.hpp"

namespace cubemm::cpu {

Activations ActivationStager::stage(const Operand& a, Window window) {
  constexpr int64_t kWordBytes = 4;
  const KernelChoice& choice = plan_->choice;
  const ConstView& stored = a.elements;
  if (plan_->reads_a_in_place) {
    return {stored.at(0, window.first), stored.row_stride,
            kWordBytes / stored.unit_bytes() * stored.col_stride, stored.group_stride};
  }

  Operand rows = a;
  if (stored.group_stride == 0) rows.elements.groups = 1;
  if (window.first == 0 && !choice.is_dense() && !std::exchange(missed_a_huge_row_, false)) {
    std::ranges::fill(bounds(a.rows()), kNoBound);
  }
  if (int32_t* offsets = row_offsets()) std::fill_n(offsets, rows.groups() * a.rows(), 0);

  uint8_t* memory = workspace_ + plan_->workspace.a;
  const int64_t block_bytes = choice.kernel->block_bytes;
  const int64_t row_bytes = plan_->a_row_bytes(window.length);
  const ActivationBlocks to = choice.is_by_block()
                                  ? ActivationBlocks{memory, block_bytes, a.rows() * block_bytes}
                                  : ActivationBlocks{memory, row_bytes, block_bytes};
  plan_->strided_piece_k == 0 ? convert(rows, window, to) : copy_and_convert(rows, window, to);
  return {memory, to.row_stride, choice.is_by_block() ? to.block_stride : kWordBytes,
          rows.groups() == 1 ? 0 : a.rows() * row_bytes};
}

void ActivationStager::convert(const Operand& rows, Window window, ActivationBlocks to) {
  const KernelChoice& choice = plan_->choice;
  if (choice.is_dense()) {
    return choice.kernel->activations[rows.type()].copy_in(
        {rows, window.first, window.length, to, row_offsets()});
  }
  Operand source = rows;
  source.elements = rows.elements.slice(0, window.first, rows.rows(), window.length);
  source.scales =
      rows.scales.slice(0, window.first / kScaleBlock, rows.rows(), block_count(window.length));
  RowChunk chunk;
  for_each_chunk({0, 0, rows.rows(), window.length}, [&](Region part) {
    read_activations(*choice.routines, choice.formats, source, part, chunk);
    lower_huge_rows(bounds(rows.rows()).subspan(part.row), chunk);
    const int64_t offset = part.row * to.row_stride + part.col / kScaleBlock * to.block_stride;
    choice.kernel->lay_out(choice.formats, chunk,
                           {to.data + offset, to.row_stride, to.block_stride});
  });
}

/// Also raises each row's bound to that of its part in the chunk.
void ActivationStager::lower_huge_rows(std::span<int16_t> bounds, RowChunk& chunk) {
  const KernelChoice& choice = plan_->choice;
  int16_t found[RowChunk::kBlocks];
  choice.routines->find_bounds(chunk, found);
  for (int row = 0; row < chunk.rows; ++row) {
    int16_t& bound = bounds[row];
    const bool has_unlowered_part = bound != kNoBound && !choice.lowers(bound);
    bound = std::max(bound, found[row]);
    if (!choice.lowers(bound)) continue;
    choice.routines->lower(chunk, row);
    missed_a_huge_row_ |= has_unlowered_part;
  }
}

void ActivationStager::copy_and_convert(const Operand& rows, Window window, ActivationBlocks to) {
  const KernelChoice& choice = plan_->choice;
  const int64_t length = plan_->strided_piece_k;
  for (int64_t k = 0; k < window.length; k += length) {
    View piece = view(workspace_ + plan_->workspace.contiguous_a, rows.type(), rows.groups(),
                      rows.rows(), std::min(length, window.length - k));
    const bool needs_no_conversion = choice.is_dense() && rows.type() == choice.kernel->native &&
                                     piece.cols % choice.kernel->block_length == 0;
    if (needs_no_conversion) {
      piece.data = to.data;
      piece.row_stride = to.row_stride;
      piece.group_stride = rows.rows() * to.row_stride;
    }
    const int64_t together = rows.row_index == nullptr ? rows.rows() : 1;
    for (int64_t row = 0; row < rows.rows(); row += together) {
      choice.routines->copy(
          rows.elements.slice(rows.stored_row(row), window.first + k, together, piece.cols),
          piece.slice_rows(row, together));
    }
    if (!needs_no_conversion) convert(piece, {0, piece.cols}, to);
    to.data += choice.blocks(length) * to.block_stride;
  }
}

}  // namespace cubemm::cpu
