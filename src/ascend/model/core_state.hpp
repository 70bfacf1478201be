#pragma once

#include <memory>
#include <mutex>

#include "ascend/model/arithmetic.hpp"
#include "ascend/model/checker.hpp"

namespace cubemm::cube {

/// What a core that only estimates time does without.
struct Datapath {
  Datapath(const Chip& chip, std::span<const GmBuffer> buffers, CoreLog& log)
      : checker(chip, buffers, log) {
    for (const Memory memory : kMemories) bytes(memory).assign(chip.capacity(memory), kPoison);
  }

  std::vector<uint8_t>& bytes(Memory memory) { return memories[static_cast<size_t>(memory)]; }
  /// The checker must have admitted it.
  Matrix resolve(const LocalMatrix& matrix) {
    return {bytes(matrix.memory).data() + matrix.address, matrix.type, matrix.layout};
  }

  Checker checker;
  Arithmetic arithmetic;
  std::array<std::vector<uint8_t>, kMemories.size()> memories;
};

struct Core::State {
  const Chip& chip;
  CoreLog& log;
  std::mutex& global_memory;
  std::unique_ptr<Datapath> datapath;
  /// The op that switched it on.
  Tick layout_transform = kNever;
};

}  // namespace cubemm::cube
