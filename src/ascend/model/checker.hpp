// Checks the order of one core's instructions, with a vector clock for each pipe.
#pragma once

#include <span>

#include "ascend/model/recording.hpp"
#include "cubemm/ascend/model/gm_buffer.hpp"

namespace cubemm::cube {

/// Every method concerns the op last added to the log.
class Checker {
 public:
  Checker(const Chip& chip, std::span<const GmBuffer> buffers, CoreLog& log);

  void set_flag();
  void wait_flag();
  void barrier();
  void barrier_all();
  /// Reports the flags that are still set.
  void finish();

  /// False, after a finding, if the matrix is misaligned or does not fit its buffer.
  bool admits(const LocalMatrix& matrix);
  void read(const LocalMatrix& matrix);
  void write(const LocalMatrix& matrix);
  /// A read by the pipe that also writes it.
  void accumulate(const LocalMatrix& matrix);
  void poke(Memory memory, int64_t first, int64_t end);

  /// False, after a finding, if no buffer of the launch allows it.
  bool access(const Matrix& matrix, Use use);

  void report(Fault fault, std::string_view buffer, std::string detail, Tick other = kNever);

 private:
  /// The last ops to write and to read each 32 bytes. A buffer has one pipe that fills it and one
  /// that empties it, and each runs in order, so the last stands for all.
  struct Shadow {
    std::vector<Tick> writers;
    std::vector<Tick> readers;
  };
  struct Flag {
    bool is_set = false;
    Tick last = kNever;
    Clock clock{};
  };
  struct TickRange {
    Tick oldest = UINT32_MAX;
    Tick newest = kNever;
  };

  Tick now() const { return log_.ops.size() - 1; }
  const Op& op() const { return log_.ops.back(); }
  Clock& known() { return known_[index_of(op().pipe)]; }
  Shadow& shadow(Memory memory) { return shadows_[static_cast<size_t>(memory)]; }

  static TickRange ticks_in(const std::vector<Tick>& ticks, const LocalMatrix& matrix);
  void stamp(std::vector<Tick>& ticks, const LocalMatrix& matrix) const;
  /// Reports bytes that nothing wrote, and returns the last writer.
  Tick last_writer(const LocalMatrix& matrix);
  void require_after(Tick earlier, const LocalMatrix& matrix, const char* clash);

  const Chip& chip_;
  std::span<const GmBuffer> buffers_;
  CoreLog& log_;
  std::array<Clock, kPipes.size()> known_{};
  std::array<Flag, kFlagCount> flags_;
  std::array<Shadow, kMemories.size()> shadows_;
};

/// Reports accesses to global memory that clash: between cores, or between one core's pipes.
void check_global_memory(std::span<const GmBuffer> buffers, std::span<const CoreLog> logs,
                         std::vector<Finding>& findings);

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return out.str();
}

}  // namespace cubemm::cube
