#include "ops/convert_rows.hpp"

#include "cpu/rows.hpp"
#include "ops/share_work.hpp"

namespace cubemm {

namespace {

using cpu::RowChunk;

/// Rows of whole blocks that follow each other in every view are one long row. That fills chunks.
template <class... Views>
void join_rows(int64_t k, Views&... views) {
  const auto runs_on = [](const auto& v) {
    return v.col_stride == v.unit_bytes() && v.row_stride == v.units_per_row() * v.col_stride;
  };
  if (k % kScaleBlock != 0 || !(runs_on(views) && ...)) return;
  ((views.cols *= views.rows, views.rows = 1), ...);
}

/// Calls `body(group, region, chunk)` with each part of `x`.
template <class Body>
void read_all(const cpu::Machine& machine, const Operand& x, const Body& body) {
  if (x.elements.empty()) return;
  // Threads share out pieces, which are parts of a long row or several short rows.
  constexpr int64_t kPiece = cpu::sharing::kElementsPerPiece;
  const int64_t width = std::min(x.k(), kPiece);
  const int64_t height = std::min(x.rows(), kPiece / round_up(width, kScaleBlock));
  const int64_t across = ceil_div(x.k(), width);
  for_each_row(machine.threads, x.groups(), ceil_div(x.rows(), height) * across, height * width,
               [&](int64_t group, int64_t index) {
                 const Operand matrix = x.group(group);
                 const int64_t row = index / across * height;
                 const int64_t col = index % across * width;
                 const Region piece{row, col, std::min(height, x.rows() - row),
                                    std::min(width, x.k() - col)};
                 RowChunk chunk;
                 cpu::for_each_chunk(piece, [&](Region part) {
                   machine.routines().read(matrix, part, chunk);
                   body(group, part, chunk);
                 });
               });
}

/// Copies the chunk's padded rows into `to`.
void write_rows(const cpu::RowRoutines& routines, const uint8_t* rows, int64_t stride,
                const View& to) {
  const int64_t bytes = storage_bytes(to.type, to.cols);
  routines.copy({rows, DType::kInt8, 1, to.rows, bytes, 0, stride, 1},
                {to.data, DType::kInt8, 1, to.rows, bytes, 0, to.row_stride, 1});
}

}  // namespace

void quantize_rows(Operand x, View elements, View scales, ScaleRounding rounding,
                   const cpu::Machine& machine) {
  if (is_float(x.type())) join_rows(x.k(), x.elements, elements, scales);
  const cpu::RowRoutines& routines = machine.routines();
  read_all(machine, x, [&](int64_t group, Region part, RowChunk& chunk) {
    const View codes = elements.group(group).slice(part.row, part.col, part.rows, part.cols);
    const View scale_codes =
        scales.group(group).slice(part.row, part.col / kScaleBlock, part.rows, chunk.row_blocks);
    if (part.rows == 1 && part.cols % kScaleBlock == 0) {
      return routines.quantize(codes.type, rounding, chunk, codes.data, scale_codes.data);
    }
    routines.quantize(codes.type, rounding, chunk, chunk.codes, chunk.scale_codes);
    write_rows(routines, chunk.codes, storage_bytes(codes.type, kScaleBlock) * chunk.row_blocks,
               codes);
    write_rows(routines, chunk.scale_codes, storage_bytes(scales.type, chunk.row_blocks),
               scale_codes);
  });
}

void dequantize_rows(const Operand& x, const View& out, const cpu::Machine& machine) {
  const cpu::RowRoutines& routines = machine.routines();
  read_all(machine, x, [&](int64_t group, Region part, RowChunk& chunk) {
    routines.widen(chunk, /*applies_scales=*/true);
    cpu::write_totals(routines, {out.group(group).slice(part.row, part.col, part.rows, part.cols),
                                 {chunk.values, int64_t{chunk.row_blocks} * kScaleBlock}});
  });
}

}  // namespace cubemm
