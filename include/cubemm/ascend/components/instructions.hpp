// The documents' calls on the kernel's own core. On the CPU engine, those that only order the pipes
// do nothing, and the others throw.
#pragma once

#include "cubemm/ascend/components/block_context.hpp"
#include "cubemm/ascend/components/cube_launch.hpp"

namespace cubemm::cube {

/// The pipe that sets a flag, and then the one that waits for it.
struct HardEvent {
  Pipe from;
  Pipe to;

  static const HardEvent MTE2_MTE1, MTE1_MTE2, MTE1_M, M_MTE1, M_FIX, FIX_M, FIX_MTE2, MTE2_FIX;
};
inline constexpr HardEvent HardEvent::MTE2_MTE1{Pipe::kMte2, Pipe::kMte1};
inline constexpr HardEvent HardEvent::MTE1_MTE2{Pipe::kMte1, Pipe::kMte2};
inline constexpr HardEvent HardEvent::MTE1_M{Pipe::kMte1, Pipe::kM};
inline constexpr HardEvent HardEvent::M_MTE1{Pipe::kM, Pipe::kMte1};
inline constexpr HardEvent HardEvent::M_FIX{Pipe::kM, Pipe::kFix};
inline constexpr HardEvent HardEvent::FIX_M{Pipe::kFix, Pipe::kM};
inline constexpr HardEvent HardEvent::FIX_MTE2{Pipe::kFix, Pipe::kMte2};
inline constexpr HardEvent HardEvent::MTE2_FIX{Pipe::kMte2, Pipe::kFix};

template <HardEvent kEvent>
void SetFlag(int id, Site site = Site::current()) {
  if (Core* core = block_context().core) core->set_flag({kEvent.from, kEvent.to, id}, site);
}

template <HardEvent kEvent>
void WaitFlag(int id, Site site = Site::current()) {
  if (Core* core = block_context().core) core->wait_flag({kEvent.from, kEvent.to, id}, site);
}

struct AllPipes {};

/// For one Pipe, or for AllPipes.
template <auto kPipe>
void PipeBarrier(Site site = Site::current()) {
  std::optional<Pipe> pipe;
  if constexpr (!std::is_same_v<std::remove_const_t<decltype(kPipe)>, AllPipes>) pipe = kPipe;
  if (Core* core = block_context().core) core->barrier(pipe, site);
}

inline void SetMMLayoutTransform(bool enabled, Site site = Site::current()) {
  if (Core* core = block_context().core) core->set_layout_transform(enabled, site);
}

inline void CopySliceGM2L1(const LocalMatrix& to, const Matrix& from, Site site = Site::current()) {
  current_core().copy_slices_in(to, from, site);
}

inline void Mmad(const MmadOperands& operands, const MmadParams& params,
                 Site site = Site::current()) {
  current_core().mmad(operands, params, site);
}

}  // namespace cubemm::cube
