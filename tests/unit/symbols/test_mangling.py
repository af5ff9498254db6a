import pytest

from pylinkwrap.symbols.mangling import has_internal_linkage, parse_name


@pytest.mark.parametrize(
    ("symbol", "path", "last"),
    [
        ("plain", "plain", "plain"),
        ("_Zbroken", "_Zbroken", "_Zbroken"),
        ("_ZN1a1bEPi", "a::b", "b"),
        ("_ZN12_GLOBAL__N_11kEv", "{anonymous}::k", "k"),
        ("_Z4fillIjEvPT_", "fill<unsignedint>", ""),
        ("?k@n@@YAXPEAH@Z", "n::k", "k"),
        ("_ZN4demo1a4same17h858d4860bd9f551fE.llvm.123", "demo::a::same", "same"),
        ("_RNvNtCsauMP1AnkCw5_4demo1a4same", "demo::a::same", "same"),
        ("_RINvCsauMP1AnkCw5_4demo4fillfEB2_", "demo::fill<f32>", ""),
        ("demo::fill::<f32>", "demo::fill<f32>", ""),
        ("demo :: fill :: < f32 >", "demo::fill<f32>", ""),
        ("demo::fill::<(u8, fn() -> u8)>", "demo::fill<(u8,fn()->u8)>", ""),
        ("<demo::S as demo::T>::run", "<demo::Sasdemo::T>::run", "run"),
        ("_ZN35_$LT$demo..S$u20$as$u20$demo..T$GT$3run17h858d4860bd9f551fE", "<demo::Sasdemo::T>::run", "run"),
    ],
)
def test_paths(symbol, path, last):
    assert parse_name(symbol)[1:] == (path, last)


@pytest.mark.parametrize(
    ("symbol", "is_internal"),
    [
        ("_ZL4fillPi", True),
        ("_ZN2MLL4fillEPi", True),  # static, in the namespace ML
        ("_ZN12_GLOBAL__N_11kEv", True),
        ("_Z3runIZL4mainvE5LocalEvv", True),  # run<T>, where T is local to a static function
        ("_Z3runIXadL_ZL4stepvEEEvv", True),  # run<&step>, where step is static
        ("_ZN2ML4fillILi7EEEvPi", False),
        ("_ZN3XZL4fillEPi", False),
        ("_ZN2ns4fillIL5Color1EEEvPi", False),  # an enumerator as a template argument
        ("_ZN2ns7CacheL24fillEPi", False),
        ("L2", False),
    ],
)
def test_internal_linkage(symbol, is_internal):
    assert has_internal_linkage(symbol) == is_internal
