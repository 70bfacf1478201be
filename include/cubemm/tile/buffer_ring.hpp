#pragma once

#include "cubemm/tile/engine.hpp"

namespace cubemm {

/// Slots that one pipe fills and another empties, each guarded by a flag in either direction.
/// Use them in turn: acquire, fill, commit, wait, read, release.
template <Engine E>
class BufferRing {
 public:
  /// The slots take event ids `first_event` to `first_event + max_stages - 1`, and start free.
  BufferRing(E& engine, Pipe producer, Pipe consumer, int first_event, int max_stages)
      : engine_(engine),
        producer_(producer),
        consumer_(consumer),
        first_event_(first_event),
        max_stages_(max_stages) {
    for (int slot = 0; slot < max_stages_; ++slot) engine_.set_flag(freed(slot));
  }

  /// A flag left set would hang the next kernel.
  ~BufferRing() {
    for (int slot = 0; slot < max_stages_; ++slot) engine_.wait_flag(freed(slot));
  }

  BufferRing(const BufferRing&) = delete;
  BufferRing& operator=(const BufferRing&) = delete;

  /// Starts again at slot 0 and cycles through `stages` slots.
  void reset(int stages) {
    stages_ = stages;
    slot_ = 0;
  }

  int acquire() {
    engine_.wait_flag(freed(slot_));
    return slot_;
  }
  void commit() { engine_.set_flag(filled(slot_)); }
  void wait() { engine_.wait_flag(filled(slot_)); }
  void release() {
    engine_.set_flag(freed(slot_));
    if (++slot_ == stages_) slot_ = 0;
  }

 private:
  Event filled(int slot) const { return {producer_, consumer_, first_event_ + slot}; }
  Event freed(int slot) const { return {consumer_, producer_, first_event_ + slot}; }

  E& engine_;
  Pipe producer_;
  Pipe consumer_;
  int first_event_;
  int max_stages_;
  int stages_ = 1;
  int slot_ = 0;
};

}  // namespace cubemm
