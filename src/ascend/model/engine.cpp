#include "cubemm/ascend/model/engine.hpp"

#include <algorithm>

#include "cubemm/ascend/tensor/patterns.hpp"

namespace cubemm::cube {

Region CubeEngine::allocate(const BlockTiling& tiling) {
  if (tiling == tiling_) return plan_.pass;
  const BufferPlan plan(core_.chip(), types_, tiling);
  plan.check_fits(core_.chip());
  plan_ = plan;
  // The flags guard slots, and the new slots lie across the old ones.
  if (tiling_ != BlockTiling{}) core_.barrier(std::nullopt);
  tiling_ = tiling;
  return plan_.pass;
}

CubeEngine::Block CubeEngine::stage(int64_t address, const TensorOperand& operand, bool is_k_major,
                                    Window window) {
  const Matrix& from = operand.elements;
  const int64_t rows = from.rows();
  const LocalMatrix staged = staged_matrix(address, from.type, is_k_major, rows, window.length);
  const LocalMatrix target = staged.slice(0, 0, rows, window.length);
  const Matrix source = from.slice(0, window.first, rows, window.length);
  if (is_k_major && from.layout.rows.run != 0) {
    core_.copy_slices_in(target, source);
  } else {
    core_.copy_in(target, source);
  }
  // Mmad consumes whole blocks of K, and the copy pads only along its contiguous axis.
  const int64_t copied = round_up(window.length, is_k_major ? fractal_width(from.type) : 1);
  core_.clear(staged.slice(0, copied, rows, staged.cols() - copied));
  return {staged, window.first};
}

CubeEngine::StagedA CubeEngine::stage_a(int slot, const Tile& tile, Window window) {
  return {stage(plan_.l1_a[slot], tile.a, !types_.trans_a, window)};
}

CubeEngine::StagedB CubeEngine::stage_b(int slot, const Tile& tile, Span /*columns*/,
                                        Window window) {
  return {stage(plan_.l1_b[slot], tile.b, types_.trans_b, window)};
}

LocalMatrix CubeEngine::stage_scales_of(int64_t address, const TensorOperand& operand,
                                        Window window) {
  const int64_t rows = operand.elements.rows();
  const LocalMatrix staged =
      scale_matrix(Memory::kL1, address, rows, scale_count(std::max<int64_t>(window.length, 1)));
  // Only the scales in use: the spare slot of the last pair may hold NaN.
  const int64_t used = block_count(window.length);
  core_.copy_in(staged.slice(0, 0, rows, used),
                operand.scales.slice(0, window.first / kScaleBlock, rows, used));
  if (used == 0) core_.clear(staged);
  return staged;
}

CubeEngine::StagedScales CubeEngine::stage_scales(int slot, const Tile& tile, Window window) {
  return {stage_scales_of(plan_.l1_scale_a[slot], tile.a, window),
          stage_scales_of(plan_.l1_scale_b[slot], tile.b, window), window.first};
}

CubeEngine::StagedBias CubeEngine::stage_bias(int slot, const Tile& tile) {
  const LocalMatrix staged = local_vector(Memory::kL1, plan_.l1_bias[slot], types_.bias, tile.n());
  core_.copy_in(staged, tile.bias);
  return staged;
}

int64_t CubeEngine::feed_bias(int slot, const StagedBias& bias) {
  if (plan_.bias.stride == 0) {
    // With one place in the table, the flag of this L0 slot does not cover its last reader.
    const Event all_read{Pipe::kM, Pipe::kMte1, 0};
    core_.set_flag(all_read);
    core_.wait_flag(all_read);
  }
  core_.load(local_vector(Memory::kBias, plan_.bias[slot], accumulator_type(types_.a), bias.cols()),
             bias);
  return plan_.bias[slot];
}

CubeEngine::Fed CubeEngine::feed(int slot, const StagedA& a, const StagedB& b,
                                 const StagedScales& scales, const StagedBias* bias,
                                 Window window) {
  const int64_t m = a.matrix.rows();
  const int64_t n = b.matrix.rows();
  Fed fed{{types_.a, types_.b, 0, plan_.l0a[slot], plan_.l0b[slot], std::nullopt,
           plan_.scale_a[slot], plan_.scale_b[slot]},
          mmad_params(core_.chip(), types_, m, n, window.length)};
  fed.params.initC = window.first == 0;
  fed.params.hf32 = hf32_;
  const int64_t k = fed.params.k;

  core_.load(left_matrix(core_.chip(), fed.operands.a, types_.a, fed.params),
             a.matrix.slice(0, window.first - a.first_k, m, k));
  core_.load(right_matrix(fed.operands.b, types_.b, k, n),
             b.matrix.slice(0, window.first - b.first_k, n, k).transposed());
  if (is_mx(types_.a)) {
    const int64_t first = (window.first - scales.first_k) / kScaleBlock;
    const int64_t count = block_count(k);
    core_.load(scale_matrix(Memory::kScaleA, fed.operands.scale_a, m, count),
               scales.a.slice(0, first, m, count));
    core_.load(scale_matrix(Memory::kScaleB, fed.operands.scale_b, n, count),
               scales.b.slice(0, first, n, count));
  }
  if (bias != nullptr) fed.operands.bias = feed_bias(slot, *bias);
  return fed;
}

CubeEngine::Accumulator CubeEngine::open_accumulator(int slot, const Tile& tile) const {
  return {plan_.l0c[slot], tile.n()};
}

CubeEngine::Accumulator CubeEngine::narrow(const Accumulator& accumulator, Region region) {
  const int64_t sums_before = region.row * round_up(accumulator.cols, kFractalRows) +
                              round_up(region.rows, kFractalRows) * region.col;
  return {accumulator.address + storage_bytes(DType::kFloat32, sums_before), region.cols};
}

void CubeEngine::multiply(const Accumulator& accumulator, Fed fed) {
  fed.operands.c = accumulator.address;
  tile_mmad(core_, fed.operands, fed.params);
}

void CubeEngine::drain(const Accumulator& accumulator, const Tile& tile) {
  // Each band of L0 tiles is one zN matrix.
  for (int64_t row = 0; row < tile.m(); row += tiling_.base_m) {
    const Region band{row, 0, std::min(tiling_.base_m, tile.m() - row), tile.n()};
    core_.copy_out(tile.c.slice(row, 0, band.rows, band.cols),
                   accumulator_matrix(narrow(accumulator, band).address, accumulator_type(types_.a),
                                      band.rows, band.cols),
                   {tile.activation, tile.accumulates});
  }
}

}  // namespace cubemm::cube
