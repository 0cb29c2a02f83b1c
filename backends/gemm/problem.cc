#include "frit/backends/gemm/problem.h"

#include <algorithm>

namespace frit::gemm {
namespace {

// Makes a problem from plain or from symbolic sizes.
template <typename Number>
class Describer {
 public:
  using Described = BasicProblem<Number>;

  static std::vector<Described> ProblemsOf(const Op& op) {
    std::vector<Described> problems;
    for (const Gemm& gemm : GemmsOf(op)) {
      problems.push_back(ProblemFor(gemm, op.results()[problems.size()]));
    }
    return problems;
  }

 private:
  static constexpr bool kIsSymbolic = std::is_same_v<Number, Size>;
  using AnyView = std::conditional_t<kIsSymbolic, SymbolicView, View>;
  using List = Described::List;
  using Matrices = Described::Matrices;

  static AnyView ViewOf(const ViewedOperand& operand) {
    if constexpr (kIsSymbolic) {
      return operand.symbolic_view();
    } else {
      return operand.view_or_whole();
    }
  }

  static AnyView ViewOfFactor(const Gemm::Factor& factor) {
    AnyView view = ViewOf({factor.value, factor.view});
    if (factor.transpose) {
      std::swap(view.shape.end()[-1], view.shape.end()[-2]);
      std::swap(view.strides.end()[-1], view.strides.end()[-2]);
    }
    return view;
  }

  static Matrices MatricesOf(Value value, const AnyView& view, List batch, Number rows,
                             Number columns) {
    batch.insert(batch.end(), {rows, columns});
    const List strides = Broadcast(view, batch).strides;
    return {value, view.offset, List(strides.begin(), strides.end() - 2), strides.end()[-2],
            strides.back()};
  }

  // Joins batch axis `axis` to the next, or to the rows, if every operand's strides allow it.
  static void TryToJoin(Described& problem, size_t axis) {
    Matrices* const operands[] = {&problem.x, &problem.y, &problem.bias, &problem.residual,
                                  &problem.out};
    const bool into_rows = axis + 1 == problem.batch.size();
    Number& inner_size = into_rows ? problem.rows : problem.batch[axis + 1];
    Number stride_of_y_along_rows = 0;
    const auto inner_stride = [&](Matrices* operand) -> Number& {
      if (!into_rows) return operand->batch_strides[axis + 1];
      return operand == &problem.y ? stride_of_y_along_rows : operand->row_stride;
    };
    if (!Same(problem.batch[axis], 1)) {
      if (into_rows && !Same(problem.y.batch_strides[axis], 0)) return;
      for (Matrices* operand : operands) {
        if (Same(inner_size, 1)) inner_stride(operand) = operand->batch_strides[axis];
        if (!Same(operand->batch_strides[axis], inner_stride(operand) * inner_size)) return;
      }
      inner_size *= problem.batch[axis];
    }
    problem.batch.erase(problem.batch.begin() + axis);
    for (Matrices* operand : operands) {
      operand->batch_strides.erase(operand->batch_strides.begin() + axis);
    }
  }

  static Described ProblemFor(const Gemm& gemm, Value out) {
    AnyView product = ViewOf({.value = out});
    if (!gemm.out_axes.empty()) product = Transposed(product, InversePermutation(gemm.out_axes));
    const AnyView x = ViewOfFactor(gemm.x);
    const List batch(product.shape.begin(), product.shape.end() - 2);
    const Number rows = product.shape.end()[-2];
    const Number columns = product.shape.back();
    const Number depth = x.shape.back();
    const auto addend = [&](Value value) {
      return MatricesOf(value, value ? ViewOf({.value = value}) : AnyView(), batch, rows, columns);
    };
    Described problem{.batch = batch,
                      .rows = rows,
                      .columns = columns,
                      .depth = depth,
                      .x = MatricesOf(gemm.x.value, x, batch, rows, depth),
                      .y = MatricesOf(gemm.y.value, ViewOfFactor(gemm.y), batch, depth, columns),
                      .bias = addend(gemm.bias),
                      .residual = addend(gemm.residual),
                      .out = MatricesOf(out, product, batch, rows, columns),
                      .alpha = gemm.alpha,
                      .beta = gemm.beta,
                      .activation = gemm.activation};
    for (size_t axis = batch.size(); axis-- > 0;) TryToJoin(problem, axis);
    return problem;
  }
};

}  // namespace

std::vector<SymbolicProblem> SymbolicProblemsOf(const Op& op) {
  return Describer<Size>::ProblemsOf(op);
}

std::vector<Problem> ProblemsOf(const Op& op) { return Describer<int64_t>::ProblemsOf(op); }

}  // namespace frit::gemm
