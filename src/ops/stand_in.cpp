#include "ops/stand_in.hpp"

#include "ops/overlap.hpp"

namespace cubemm {

StandIn::StandIn(const View& out, std::span<const BatchAxis> outer, bool is_updated,
                 const cpu::Machine& machine)
    : routines_(machine.routines()),
      out_(out),
      outer_(outer),
      is_updated_(is_updated),
      memory_(machine.memory, Workspace::Use::kOnce),
      own_outer_(outer.begin(), outer.end()) {
  int64_t bytes = out.groups * out.rows * out.cols * out.unit_bytes();
  for (BatchAxis& axis : own_outer_) {
    axis.c_stride = bytes;
    bytes *= axis.count;
  }
  own_ = cubemm::view(memory_.reserve(bytes), out.type, out.groups, out.rows, out.cols);
}

void StandIn::copy(bool back) const {
  int64_t index = 0;
  for_each_matrix(out_, outer_, [&](const View& matrix) {
    const View own = own_.group(index++);
    back ? routines_.copy(own, matrix) : routines_.copy(matrix, own);
  });
}

}  // namespace cubemm
