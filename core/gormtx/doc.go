// Package gormtx lets Postern write in a GORM transaction. It is apart from
// package core so that only GORM's users link GORM.
package gormtx
