#include "cubemm/ascend/model/buffer_plan.hpp"

#include <algorithm>
#include <vector>

#include "cubemm/ascend/tensor/patterns.hpp"

namespace cubemm::cube {

namespace {

constexpr int64_t kSumBytes = 4;

int64_t up(int64_t size) { return round_up(size, kFractalRows); }

int64_t staged_bytes(DType type, bool is_k_major, int64_t rows, int64_t k) {
  return storage_bytes(
      type, Pattern{Storage::kFractal, !is_k_major}.size(type, rows, round_up(k, k_unit(type))));
}

/// L0 tiles along one axis that `room` holds, when it has room for at least one.
int64_t tiles_within(int64_t room, int64_t l1, int64_t base) {
  return up(l1) <= room ? l1 : std::max<int64_t>(room / up(base), 1) * base;
}

void check_sizes(const OperandTypes& types, const BlockTiling& tiling) {
  const int64_t largest =
      std::max({tiling.l1_m, tiling.l1_n, tiling.a_window, tiling.b_window, tiling.scale_window});
  if (largest > int64_t{1} << 28)
    fail("an L1 size is ", largest, "; expected one that L1 can hold");
  const int64_t base_k = round_up(tiling.base_k, k_unit(types.a));
  if (std::max({tiling.base_m, tiling.base_n, base_k}) > kMaxMmadSize) {
    fail("the L0 tile is ", tiling.base_m, " x ", tiling.base_n, " x ", tiling.base_k,
         "; expected sizes up to ", kMaxMmadSize, ", the most for one Mmad");
  }
  const auto require_multiple = [&](const char* what, int64_t size, int64_t unit) {
    if (size % unit == 0) return;
    fail(what, " is ", size, "; expected a multiple of ", unit, ", to start on a fractal of ",
         cubemm::name_of(types.a));
  };
  require_multiple("the L0 tile's K", tiling.base_k, k_unit(types.a));
  require_multiple("the L1 tile's K", std::min(tiling.a_window, tiling.b_window), k_unit(types.a));
  const int64_t across = std::max(kFractalRows, fractal_width(types.a));
  if (tiling.base_m < tiling.l1_m) {
    require_multiple("the L0 tile's M", tiling.base_m, types.trans_a ? across : kFractalRows);
  }
  if (tiling.base_n < tiling.l1_n) {
    require_multiple("the L0 tile's N", tiling.base_n, types.trans_b ? kFractalRows : across);
  }
}

}  // namespace

LocalMatrix staged_matrix(int64_t address, DType type, bool is_k_major, int64_t rows, int64_t k) {
  const int64_t padded = round_up(std::max<int64_t>(k, 1), k_unit(type));
  return is_k_major ? l1_matrix(address, type, rows, padded)
                    : l1_matrix(address, type, padded, rows).transposed();
}

MmadParams mmad_params(const Chip& chip, const OperandTypes& types, int64_t m, int64_t n,
                       int64_t k) {
  return {.m = m,
          .n = n,
          .k = round_up(std::max<int64_t>(k, 1), k_unit(types.a)),
          .kDirectionAlign = chip.arch == kAtlasA2 && types.a == DType::kFloat32 && types.trans_a,
          .disableGemv = true};
}

BufferPlan::BufferPlan(const Chip& chip, const OperandTypes& types, const BlockTiling& tiling) {
  check_types(chip, types.a, types.b);
  check_sizes(types, tiling);
  const auto take = [&](Memory memory, int64_t bytes) {
    int64_t& used = needs[static_cast<size_t>(memory)];
    used += round_up(bytes, alignment_of(memory));
    return used - round_up(bytes, alignment_of(memory));
  };
  const auto take_slots = [&](Memory memory, int64_t count, int64_t bytes) {
    const int64_t stride = round_up(bytes, alignment_of(memory));
    return Slots{take(memory, count * stride), count > 1 ? stride : 0};
  };

  const bool has_scales = is_mx(types.a);
  const int64_t a_bytes = staged_bytes(types.a, !types.trans_a, tiling.l1_m, tiling.a_window);
  const int64_t b_bytes = staged_bytes(types.b, types.trans_b, tiling.l1_n, tiling.b_window);
  const FullLoad resident = has_scales ? FullLoad::kNone : tiling.full_load;
  if (resident == FullLoad::kA) l1_a.first = take(Memory::kL1, a_bytes);
  if (resident == FullLoad::kB) l1_b.first = take(Memory::kL1, b_bytes);

  const int64_t first_stage = need(Memory::kL1);
  std::vector<Slots*> staged;
  const auto stage = [&](Slots& slots, int64_t bytes) {
    slots.first = take(Memory::kL1, bytes);
    staged.push_back(&slots);
  };
  if (resident != FullLoad::kA) stage(l1_a, a_bytes);
  if (resident != FullLoad::kB) stage(l1_b, b_bytes);
  stage(l1_scale_a, up(tiling.l1_m) * scale_count(tiling.scale_window));
  stage(l1_scale_b, up(tiling.l1_n) * scale_count(tiling.scale_window));
  stage(l1_bias, tiling.has_bias ? storage_bytes(types.bias, tiling.l1_n) : 0);
  const int64_t stage_bytes = need(Memory::kL1) - first_stage;
  for (Slots* slots : staged) slots->stride = stage_bytes;
  take(Memory::kL1, (tiling.l1_stages - 1) * stage_bytes);

  const MmadParams step = mmad_params(chip, types, tiling.base_m, tiling.base_n, tiling.base_k);
  const int64_t left_k = step.kDirectionAlign ? up(step.k) : step.k;
  l0a = take_slots(Memory::kL0A, kPingPong, storage_bytes(types.a, up(step.m) * left_k));
  l0b = take_slots(Memory::kL0B, kPingPong, storage_bytes(types.b, up(step.n) * step.k));
  if (has_scales) {
    scale_a = take_slots(Memory::kScaleA, kPingPong, up(step.m) * block_count(step.k));
    scale_b = take_slots(Memory::kScaleB, kPingPong, up(step.n) * block_count(step.k));
  }
  if (tiling.has_bias) {
    const int64_t bytes = up(step.n) * kSumBytes;
    bias = take_slots(Memory::kBias, kPingPong * bytes <= chip.bias_bytes ? kPingPong : 1, bytes);
  }

  const int64_t room = chip.l0c_bytes / tiling.l0c_stages / kSumBytes;
  pass.cols = tiles_within(room / up(step.m), tiling.l1_n, step.n);
  pass.rows = tiles_within(room / up(pass.cols), tiling.l1_m, step.m);
  l0c = take_slots(Memory::kL0C, tiling.l0c_stages, up(pass.rows) * up(pass.cols) * kSumBytes);
}

std::optional<Memory> BufferPlan::overflow(const Chip& chip) const {
  for (const Memory memory : kMemories) {
    if (need(memory) > chip.capacity(memory)) return memory;
  }
  return std::nullopt;
}

void check_types(const Chip& chip, DType a, DType b) {
  check_operand_pair(a, b);
  if (is_mx(a) && chip.scale_bytes == 0) {
    fail("the chip is ", chip.name, ", which has no scale buffers; expected the 950 for ",
         cubemm::name_of(a));
  }
}

void BufferPlan::check_fits(const Chip& chip) const {
  if (const auto memory = overflow(chip)) {
    fail("the tiling overflows ", name_of(*memory), ": it needs ", need(*memory),
         " bytes; expected at most ", chip.capacity(*memory));
  }
}

}  // namespace cubemm::cube
