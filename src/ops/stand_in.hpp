#pragma once

#include <span>
#include <vector>

#include "core/workspace.hpp"
#include "cpu/machine.hpp"

namespace cubemm {

/// Contiguous memory that takes the place of an output which overlaps an input, until all inputs
/// have been read.
class StandIn {
 public:
  /// `is_updated` says that the old values matter: they are read, or some of them stay.
  StandIn(const View& out, std::span<const BatchAxis> outer, bool is_updated,
          const cpu::Machine& machine);

  const View& view() const { return own_; }
  std::span<const BatchAxis> outer() const { return own_outer_; }

  void copy_in() const {
    if (is_updated_) copy(/*back=*/false);
  }
  void copy_back() const { copy(/*back=*/true); }

 private:
  void copy(bool back) const;

  const cpu::RowRoutines& routines_;
  View out_;
  std::span<const BatchAxis> outer_;
  bool is_updated_;
  Workspace memory_;
  View own_;
  std::vector<BatchAxis> own_outer_;
};

}  // namespace cubemm
