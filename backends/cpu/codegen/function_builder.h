#pragma once

#include <llvm-c/Core.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "frit/ir/sizes/size.h"
#include "frit/ir/tensor/scalar.h"

namespace frit::cpu {

class FunctionBuilder;

// An LLVM value, scalar or vector. Where two meet, a scalar is spread over the other's lanes.
// Integers are signed unless a function says otherwise, and no operator is contracted to an FMA.
class Expr {
 public:
  Expr() = default;
  Expr(FunctionBuilder& builder, LLVMValueRef value) : builder_(&builder), value_(value) {}

  explicit operator bool() const { return value_ != nullptr; }
  FunctionBuilder& builder() const { return *builder_; }
  LLVMValueRef get() const { return value_; }
  LLVMTypeRef type() const { return LLVMTypeOf(value_); }
  LLVMTypeRef element_type() const;
  // 1 for a scalar.
  int lanes() const;
  bool is_float() const;
  std::optional<int64_t> constant() const;

  // A constant of this value's type.
  Expr Like(Scalar number) const;
  Expr Spread(int lanes) const;
  Expr Lane(int lane) const;
  // Picks from this vector's lanes followed by `other`'s.
  Expr Shuffle(Expr other, const std::vector<int>& picks) const;
  // Each keeps the number of lanes.
  Expr Convert(LLVMOpcode opcode, LLVMTypeRef element) const;
  Expr BitsAs(DType dtype) const;

 private:
  FunctionBuilder* builder_ = nullptr;
  LLVMValueRef value_ = nullptr;
};

// An expression, or a number that takes the type of the expression beside it.
struct Term {
  Term(Expr value) : expr(value) {}
  template <typename T>
    requires std::is_arithmetic_v<T>
  Term(T value) : number(value) {}

  Expr expr;
  Scalar number;
};

Expr Arithmetic(LLVMOpcode on_ints, LLVMOpcode on_floats, const Term& a, const Term& b);
Expr Compare(LLVMIntPredicate on_ints, LLVMRealPredicate on_floats, const Term& a, const Term& b);
Expr Select(Expr condition, const Term& if_true, const Term& if_false);
// An intrinsic that is overloaded on the one type of its operands and result.
Expr Intrinsic(std::string_view name, const std::vector<Term>& operands);
// A scalar.
Expr AnyLane(Expr mask);

inline Expr operator+(Term a, Term b) { return Arithmetic(LLVMAdd, LLVMFAdd, a, b); }
inline Expr operator-(Term a, Term b) { return Arithmetic(LLVMSub, LLVMFSub, a, b); }
inline Expr operator*(Term a, Term b) { return Arithmetic(LLVMMul, LLVMFMul, a, b); }
inline Expr operator/(Term a, Term b) { return Arithmetic(LLVMSDiv, LLVMFDiv, a, b); }
inline Expr operator&(Term a, Term b) { return Arithmetic(LLVMAnd, LLVMAnd, a, b); }
inline Expr operator|(Term a, Term b) { return Arithmetic(LLVMOr, LLVMOr, a, b); }
inline Expr operator^(Term a, Term b) { return Arithmetic(LLVMXor, LLVMXor, a, b); }
inline Expr operator<<(Term a, Term b) { return Arithmetic(LLVMShl, LLVMShl, a, b); }
inline Expr operator>>(Term a, Term b) { return Arithmetic(LLVMAShr, LLVMAShr, a, b); }
inline Expr operator<(Term a, Term b) { return Compare(LLVMIntSLT, LLVMRealOLT, a, b); }
inline Expr operator>(Term a, Term b) { return Compare(LLVMIntSGT, LLVMRealOGT, a, b); }
inline Expr IsEqual(Term a, Term b) { return Compare(LLVMIntEQ, LLVMRealOEQ, a, b); }
inline Expr IsNotEqual(Term a, Term b) { return Compare(LLVMIntNE, LLVMRealUNE, a, b); }
inline Expr IsBelowUnsigned(Term a, Term b) { return Compare(LLVMIntULT, LLVMRealOLT, a, b); }
inline Expr IsNan(Expr x) { return Compare(LLVMIntNE, LLVMRealUNO, x, x); }
inline Expr Fma(Term a, Term b, Term c) { return Intrinsic("llvm.fma", {a, b, c}); }
// These two keep a NaN in `x`, and are one instruction each.
inline Expr AtLeast(Expr x, Term bound) { return Select(bound > x, bound, x); }
inline Expr AtMost(Expr x, Term bound) { return Select(bound < x, bound, x); }

// Owns one LLVM context and module, and writes the module's one function: `void(ptr)`. It uses
// LLVM's C API, whose headers compile in a fraction of the time.
class FunctionBuilder {
 public:
  FunctionBuilder();
  FunctionBuilder(const FunctionBuilder&) = delete;
  FunctionBuilder& operator=(const FunctionBuilder&) = delete;
  ~FunctionBuilder();

  LLVMModuleRef module() const { return module_; }
  LLVMValueRef function() const { return function_; }
  LLVMBuilderRef get() const { return builder_; }
  Expr Wrap(LLVMValueRef value) { return {*this, value}; }

  // A bool is an i1, and a half is the i16 of its bits.
  LLVMTypeRef Type(DType dtype, int lanes = 1) const;
  LLVMTypeRef PointerType() const { return LLVMPointerTypeInContext(context_, 0); }
  LLVMTypeRef HalfType() const { return LLVMHalfTypeInContext(context_); }
  static LLVMTypeRef WithLanes(LLVMTypeRef element, int lanes);

  Expr Constant(Scalar number, LLVMTypeRef type);
  Expr Int(int64_t number) { return Constant(number, Type(DType::kI64)); }
  // A constant, or else an entry of `KernelCall::numbers`, which the caller works out.
  Expr Number(const Size& size);
  const Sizes& numbers() const { return numbers_; }
  // 0, 1, 2, ...
  Expr LaneNumbers(DType dtype, int lanes);
  Expr FromLanes(const std::vector<Expr>& lanes);

  Expr Offset(Expr pointer, Term bytes);
  // Memory need not be aligned.
  Expr Load(LLVMTypeRef type, Expr pointer);
  Expr Store(Expr value, Expr pointer);
  void Annotate(Expr instruction, std::string_view kind, const std::vector<Expr>& operands);
  // A pointer to a stack slot, which becomes a register if it is only loaded and stored.
  Expr Variable(LLVMTypeRef type);
  // A pointer to read-only zeros.
  Expr Zeros(int64_t bytes);
  // The member of the function's argument at this offset, loaded once on entry.
  Expr Argument(size_t offset, LLVMTypeRef type);

  Expr CallIntrinsic(std::string_view name, std::vector<LLVMTypeRef> overloads,
                     const std::vector<Expr>& operands);
  void CallPointer(Expr function, const std::vector<Expr>& operands);

  void For(Expr begin, Expr end, const std::function<void(Expr)>& body);
  void If(Expr condition, const std::function<void()>& then,
          const std::function<void()>& otherwise = nullptr);
  // Registers are given out as if `then` never ran.
  void IfRarely(Expr condition, const std::function<void()>& then);
  LLVMBasicBlockRef current_block() const { return LLVMGetInsertBlock(builder_); }
  // What `emit` makes goes at the end of an earlier block.
  Expr InBlock(LLVMBasicBlockRef block, const std::function<Expr()>& emit);

 private:
  LLVMBasicBlockRef NewBlock() { return LLVMAppendBasicBlockInContext(context_, function_, ""); }

  LLVMContextRef context_;
  LLVMModuleRef module_;
  LLVMBuilderRef builder_;
  LLVMValueRef function_;
  LLVMBasicBlockRef entry_;
  // The instruction that new ones go before, or null at the end of a block.
  LLVMValueRef next_ = nullptr;
  Sizes numbers_;
};

}  // namespace frit::cpu
