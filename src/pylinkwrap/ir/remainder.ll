; The exact remainder of x / y, with the sign of x. remainder.py fills in the placeholders for each floating-point type.
;
; A magnitude is taken apart as significand * 2^exponent, in units of the smallest subnormal number. Both are integers,
; and the significand's highest bit is just above the fraction's bits.

define internal {float} @{name}({float} %x, {float} %y) nounwind willreturn memory(none) {{
start:
  %x_bits = bitcast {float} %x to {int}
  %y_bits = bitcast {float} %y to {int}
  %x_magnitude = and {int} %x_bits, {all_but_sign}
  %y_magnitude = and {int} %y_bits, {all_but_sign}
  %sign = xor {int} %x_bits, %x_magnitude
  %x_is_not_finite = icmp uge {int} %x_magnitude, {infinity}
  %y_is_nan = icmp ugt {int} %y_magnitude, {infinity}
  %y_is_zero = icmp eq {int} %y_magnitude, 0
  %y_is_no_divisor = or i1 %y_is_nan, %y_is_zero
  %has_no_remainder = or i1 %x_is_not_finite, %y_is_no_divisor
  br i1 %has_no_remainder, label %return_nan, label %compare

return_nan:
  %nan = bitcast {int} {nan} to {float}
  ret {float} %nan

compare:
  %x_is_smaller = icmp ult {int} %x_magnitude, %y_magnitude
  br i1 %x_is_smaller, label %return_x, label %take_apart

return_x:
  ret {float} %x

take_apart:
  %x_field = lshr {int} %x_magnitude, {fraction_bits}
  %x_is_subnormal = icmp eq {int} %x_field, 0
  %x_field_less_one = sub {int} %x_field, 1
  %x_scale = select i1 %x_is_subnormal, {int} 0, {int} %x_field_less_one
  %x_scale_bits = shl {int} %x_scale, {fraction_bits}
  %x_integer = sub {int} %x_magnitude, %x_scale_bits
  %x_zeros = call {int} @llvm.ctlz.{int}({int} %x_integer, i1 false)
  %x_shift = sub {int} %x_zeros, {exponent_bits}
  %x_significand = shl {int} %x_integer, %x_shift
  %x_exponent = sub {int} %x_scale, %x_shift

  %y_field = lshr {int} %y_magnitude, {fraction_bits}
  %y_is_subnormal = icmp eq {int} %y_field, 0
  %y_field_less_one = sub {int} %y_field, 1
  %y_scale = select i1 %y_is_subnormal, {int} 0, {int} %y_field_less_one
  %y_scale_bits = shl {int} %y_scale, {fraction_bits}
  %y_integer = sub {int} %y_magnitude, %y_scale_bits
  %y_zeros = call {int} @llvm.ctlz.{int}({int} %y_integer, i1 false)
  %y_shift = sub {int} %y_zeros, {exponent_bits}
  %y_significand = shl {int} %y_integer, %y_shift
  %y_exponent = sub {int} %y_scale, %y_shift
  br label %divide

; Long division in base 2, with one step for each exponent from x's down to y's.
divide:
  %dividend = phi {int} [ %x_significand, %take_apart ], [ %doubled, %divide ]
  %exponent = phi {int} [ %x_exponent, %take_apart ], [ %next_exponent, %divide ]
  %fits = icmp uge {int} %dividend, %y_significand
  %difference = sub {int} %dividend, %y_significand
  %rest = select i1 %fits, {int} %difference, {int} %dividend
  %doubled = shl {int} %rest, 1
  %next_exponent = sub {int} %exponent, 1
  %is_last_step = icmp eq {int} %exponent, %y_exponent
  br i1 %is_last_step, label %put_together, label %divide

; The remainder is rest * 2^y_exponent. A normal number's highest bit carries into the exponent's field.
put_together:
  %rest_zeros = call {int} @llvm.ctlz.{int}({int} %rest, i1 false)
  %rest_shift = sub {int} %rest_zeros, {exponent_bits}
  %significand = shl {int} %rest, %rest_shift
  %scale = sub {int} %y_exponent, %rest_shift
  %scale_bits = shl {int} %scale, {fraction_bits}
  %normal = add {int} %significand, %scale_bits
  %subnormal_shift = sub {int} 0, %scale
  %subnormal = lshr {int} %significand, %subnormal_shift
  %is_subnormal = icmp slt {int} %scale, 0
  %nonzero = select i1 %is_subnormal, {int} %subnormal, {int} %normal
  %is_zero = icmp eq {int} %rest, 0
  %magnitude = select i1 %is_zero, {int} 0, {int} %nonzero
  %bits = or {int} %magnitude, %sign
  %remainder = bitcast {int} %bits to {float}
  ret {float} %remainder
}}
