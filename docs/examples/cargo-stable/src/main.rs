use pylinkwrap_launch::{Error, Grid, device, launch};

fn main() -> Result<(), Error> {
    let (device, once) = (device!()?, Grid::new(1, 1));
    let (mut pair, mut floats, mut longs) = (device.buffer(&[0; 2])?, device.buffer(&[0.0; 2])?, device.buffer(&[0; 2])?);
    // SAFETY: each kernel has one thread, and writes only the buffer that it is given.
    unsafe {
        launch!(device, demo::first::set, once, &mut pair)?;
        launch!(device, demo::second::set, once, &mut pair)?;
        launch!(device, demo::fill::<f32>, once, &mut floats)?;
        launch!(device, demo::fill::<i64>, once, &mut longs)?;
    }
    println!("{:?} {:?} {:?}", pair.read()?, floats.read()?, longs.read()?);
    Ok(())
}
