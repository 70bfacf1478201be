// One cube core: its buffers, its four pipes, and the instructions that they run.
#pragma once

#include <optional>
#include <source_location>
#include <span>

#include "cubemm/ascend/model/local_matrix.hpp"
#include "cubemm/core/epilogue.hpp"
#include "cubemm/tile/engine.hpp"

namespace cubemm::cube {

using Site = std::source_location;

/// Byte addresses. Mmad knows no strides: it reads the layouts of local_matrix.hpp.
struct MmadOperands {
  DType a_type = DType::kFloat16;
  DType b_type = DType::kFloat16;
  int64_t c = 0;
  int64_t a = 0;
  int64_t b = 0;
  std::optional<int64_t> bias{};
  // For MX types.
  int64_t scale_a = 0;
  int64_t scale_b = 0;
};

struct FixpipeParams {
  Activation activation = Activation::kNone;
  /// Adds to what global memory holds, before the activation.
  bool atomicAdd = false;
  /// Any but 0 follows the Mmad with a unit flag, and needs no event.
  uint8_t unitFlag = 0;
};

/// Instructions take effect at once, in program order, and are checked as if the pipes ran side by
/// side. What the hardware would let pass becomes a Finding of the launch, with the caller's line.
/// An instruction that makes no sense, such as a copy between unequal shapes, throws.
class Core {
 public:
  struct State;
  /// `launch` makes the cores, and `current_core` finds one.
  explicit Core(State& state) : state_(state) {}

  const Chip& chip() const;

  /// MTE2: global memory to L1. It pads the last 32 bytes of each row as `clear` would.
  void copy_in(const LocalMatrix& to, const Matrix& from, Site site = Site::current());
  /// MTE2: a `copy_in` for each run of rows of a sliced ND matrix.
  void copy_slices_in(const LocalMatrix& to, const Matrix& from, Site site = Site::current());
  /// MTE2: fills part of L1 with zeros, or with scales of 1.
  void clear(const LocalMatrix& to, Site site = Site::current());

  /// MTE1: L1 to L0A, L0B, a scale buffer or the bias table. It moves whole C0 blocks of K, padding
  /// included, and leaves NaN in the rows or columns that fill up the last fractal.
  void load(const LocalMatrix& to, const LocalMatrix& from, Site site = Site::current());

  /// M: consumes whole C0 blocks of K, or whole scale pairs.
  void mmad(const MmadOperands& operands, const MmadParams& params, Site site = Site::current());

  /// FIX: L0C to global memory, converted to the type of `to`.
  void copy_out(const Matrix& to, const LocalMatrix& from, const FixpipeParams& params = {},
                Site site = Site::current());

  /// A wait must come after its set in program order.
  void set_flag(Event event, Site site = Site::current());
  void wait_flag(Event event, Site site = Site::current());
  /// Finishes the earlier work of one pipe, or of all, before any later work of the same.
  void barrier(std::optional<Pipe> pipe, Site site = Site::current());

  /// Has Mmad work in the order that Fixpipe reads. It changes no result, and must be off again at
  /// the end.
  void set_layout_transform(bool enabled, Site site = Site::current());
  bool layout_transform() const;

  /// A debugger's access, outside the pipes. Poked bytes count as written before the launch.
  void peek(Memory memory, int64_t address, std::span<std::byte> bytes) const;
  void poke(Memory memory, int64_t address, std::span<const std::byte> bytes);

 private:
  State& state_;
};

/// An Mmad, and the barrier that a small one needs: the body of TileMmad.
inline void tile_mmad(Core& core, const MmadOperands& operands, const MmadParams& params,
                      Site site = Site::current()) {
  core.mmad(operands, params, site);
  if (params.is_small()) core.barrier(Pipe::kM, site);
}

}  // namespace cubemm::cube
