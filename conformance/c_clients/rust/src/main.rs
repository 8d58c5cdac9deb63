//! Embeds two sentences with MiniLM, through the crate `ort`.

use ort::session::Session;
use ort::value::TensorRef;

fn main() -> ort::Result<()> {
    let environment = ort::init().with_telemetry(false).build()?;
    let path = std::env::args().nth(1).expect("the model's path is given");
    let mut session = Session::builder(&environment)?.commit_from_file(path)?;
    for port in session.inputs().iter().chain(session.outputs()) {
        println!("{}: {}", port.name(), port.dtype());
    }
    let tensor = |items: &'static [i64]| TensorRef::from_array_view(([2, 4], items));
    let outputs = session.run(ort::inputs![
        "input_ids" => tensor(&[101, 7592, 2088, 102, 101, 4937, 102, 0])?,
        "attention_mask" => tensor(&[1, 1, 1, 1, 1, 1, 1, 0])?,
        "token_type_ids" => tensor(&[0; 8])?,
    ])?;
    let (shape, states) = outputs["last_hidden_state"].try_extract_tensor::<f32>()?;
    println!("{shape}");
    println!("{}", Vec::from_iter(states.iter().map(f32::to_string)).join(" "));
    Ok(())
}
