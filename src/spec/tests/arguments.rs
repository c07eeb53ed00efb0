use super::*;

fn with(arguments: &str) -> String {
    cuda(&format!("problem_size: 1\nparameters: {{t: [3, 4]}}\narguments: [{arguments}]"))
}

fn npy(dtype: &str, fortran: &str, shape: &str, bytes: usize) -> Vec<u8> {
    let header = format!(
        "{:<117}\n",
        format!("{{'descr': '{dtype}', 'fortran_order': {fortran}, 'shape': {shape}, }}")
    );
    [&b"\x93NUMPY\x01\x00\x76\x00"[..], header.as_bytes(), &vec![0; bytes]].concat()
}

fn buffer(argument: &Argument) -> (u64, &Fill, Memory) {
    let ArgumentData::Buffer { elements, fill, memory, .. } = &argument.data else {
        panic!("a scalar")
    };
    (*elements, fill, *memory)
}

#[test]
fn scalars_are_encoded_under_every_name_of_their_type() {
    let cases: [(&str, &str, &[u8]); 9] = [
        ("i8", "-2", &[0xfe]),
        ("unsigned short", "t * 256", &[0, 3]),
        ("np.int32", "6 / 2", &[3, 0, 0, 0]),
        ("size_t", "2 ** 32", &[0, 0, 0, 0, 1, 0, 0, 0]),
        ("UINT8_T", "'255'", &[255]),
        ("half", "1", &[0, 0x3c]),
        ("bf16", "1", &[0x80, 0x3f]),
        ("Float32", "1", &[0, 0, 0x80, 0x3f]),
        ("double", "1", &[0, 0, 0, 0, 0, 0, 0xf0, 0x3f]),
    ];
    for (name, value, bytes) in cases {
        let spec = Files::new().spec(&with(&format!("{{type: {name}, value: {value}}}")));
        assert_eq!(plan(&spec).arguments[0].data, ArgumentData::Scalar(bytes.into()), "{name}");
    }
}

#[test]
fn a_value_is_never_cut_to_fit() {
    let files = Files::new();
    for (argument, cause) in [
        ("u8, value: 256", "does not fit"),
        ("u32, value: -1", "does not fit"),
        ("i32, value: 1.5", "whole"),
        ("f16, size: 1, fill: 1e6", "does not fit"),
    ] {
        files.refuses(&with(&format!("{{type: {argument}}}")), cause);
    }
}

#[test]
fn fills_are_seeded_by_name_and_generated_ones_follow_their_inputs() {
    let spec = Files::new().spec(&with(
        "{name: a, type: float4, size: t, fill: random}, {name: b, type: f32, size: 1, fill: Random}, \
         {name: c, type: f32, size: 9, fill: i * t}, {name: d, type: f32, size: 1, fill: {normal: [1, 2], seed: 5}}",
    ));
    let arguments = plan(&spec).arguments;
    assert!(matches!(buffer(&arguments[0]), (12, Fill::Uniform { low: 0.0, high: 1.0, .. }, _)));
    assert_ne!(buffer(&arguments[0]).1, buffer(&arguments[1]).1);
    assert_eq!(buffer(&arguments[3]).1, &Fill::Normal { mean: 1.0, deviation: 2.0, seed: 5 });
    let other = Config::from_iter([1]);
    assert_eq!(spec.generator(0, point(&other)).unwrap()(5), Ok(20.0));
    assert_ne!(
        spec.launch_plan(point(&other), Role::Candidate).unwrap().arguments[2],
        arguments[2]
    );
}

#[test]
fn constant_memory_is_copied_and_passed_only_if_asked() {
    let spec = Files::new().spec(&with("{name: a, type: f32, size: 2, memory: constant}, {name: b, type: f32, size: 2, fill: random, symbol: s}"));
    let plan = plan(&spec);
    assert_eq!(recipe(&spec).symbols, ["a", "s"]);
    assert_eq!(plan.launches[0].passed, [1]);
    assert_eq!(
        buffer(&plan.arguments[2]),
        (2, buffer(&plan.arguments[1]).1, Memory::Constant { symbol: 1 })
    );
}

#[test]
fn a_file_gives_its_size_and_a_npy_file_its_type() {
    let files = Files::new();
    files.write("a.npy", npy("<f8", "False", "(2, 3)", 48));
    files.write("b.bin", [1; 12]);
    let spec =
        files.spec(&with("{name: a, fill: a.npy}, {name: b, type: i16, fill: {file: b.bin}}"));
    let arguments = plan(&spec).arguments;
    assert_eq!(arguments[0].element, ElementType::F64);
    assert_eq!(buffer(&arguments[0]), (6, &Fill::File { file: 0, offset: 128 }, Memory::Global));
    assert_eq!(buffer(&arguments[1]), (6, &Fill::File { file: 1, offset: 0 }, Memory::Global));
    for fill in ["i", "1", "random"] {
        let spec = files.spec(&with(&format!("{{name: a, fill: {fill}, expected: a.npy}}")));
        assert_eq!(plan(&spec).arguments[0].element, ElementType::F64);
    }
}

#[test]
fn a_file_that_would_be_misread_is_refused() {
    let files = Files::new();
    let cases = [
        (npy("<f8", "False", "(4,)", 32), "holds f64, but"),
        (npy(">f4", "False", "(4,)", 16), "big-endian"),
        (npy("<f4", "True", "(2, 2)", 16), "Fortran"),
        (npy("<f4", "False", "(4,)", 12), "promises 16 bytes"),
        (npy("<f4", "False", "(5,)", 20), "`size` asks for 4"),
        (npy("<U1", "False", "(4,)", 16), "not one that a kernel takes"),
        (npy("<f4", "False", "(99999999999, 99999999999)", 16), "cannot use"),
        (b"1,2,3,4".into(), "not a .npy file"),
    ];
    for (content, cause) in cases {
        files.write("a.npy", content);
        files.refuses(&with("{name: a, type: f32, size: 4, fill: a.npy}"), cause);
    }
}

#[test]
fn a_u64_has_its_whole_range() {
    let files = Files::new();
    let spec = files.spec(
        &(with(
            "{type: u64, value: 18446744073709551615}, {type: u64, value: golden}, \
         {type: u64, size: 1, fill: 0x8000_0000_0000_0001}",
        ) + "constants: {golden: '0x9E3779B97F4A7C15'}"),
    );
    let arguments = plan(&spec).arguments;
    let bytes = |number: u64| number.to_le_bytes().to_vec();
    assert_eq!(arguments[0].data, ArgumentData::Scalar(bytes(u64::MAX)));
    assert_eq!(arguments[1].data, ArgumentData::Scalar(bytes(0x9E37_79B9_7F4A_7C15)));
    assert_eq!(buffer(&arguments[2]).1, &Fill::Constant(bytes((1 << 63) + 1)));
    for argument in ["i64, value: 0xFFFFFFFFFFFFFFFF", "u64, value: 18446744073709551616"] {
        files.refuses(&with(&format!("{{type: {argument}}}")), "does not fit");
    }
}

#[test]
fn a_float16_of_t1_is_sixteen_floats() {
    let files = Files::new();
    files.write("k.cl", "");
    let t1 = r#"{"ConfigurationSpace": {"TuningParameters": [{"Name": "x", "Values": "[1]"}]},
        "KernelSpecification": {"Language": "OpenCL", "KernelName": "k", "KernelFile": "k.cl",
            "GlobalSize": {"X": "1"}, "LocalSize": {"X": "1"}, "Arguments": [{"Name": "a", "Size": 2,
                "Type": "TYPE", "MemoryType": "Vector", "FillType": "Constant", "FillValue": 1}]}}"#;
    let argument = |name| files.spec(&t1.replace("TYPE", name)).inputs()["argument a"].clone();
    assert_eq!(argument("float16"), argument("single16"));
    assert_ne!(argument("float16"), argument("half"));
}
