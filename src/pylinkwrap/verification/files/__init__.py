"""Reading the images, the entries and the registrations of any object, archive, program or library."""
