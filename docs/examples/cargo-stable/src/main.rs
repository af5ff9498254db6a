use offload_launch::{LaunchError, launch};

fn main() -> Result<(), LaunchError> {
    let (mut pair, mut floats, mut longs) = ([0; 2], [0.0; 2], [0; 2]);
    // SAFETY: each kernel writes only the array it is given.
    unsafe {
        launch!(demo::first::set, &mut pair)?;
        launch!(demo::second::set, &mut pair)?;
        launch!(demo::fill::<f32>, &mut floats)?;
        launch!(demo::fill::<i64>, &mut longs)?;
    }
    println!("{pair:?} {floats:?} {longs:?}");
    Ok(())
}
